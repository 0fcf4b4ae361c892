"""The options of the pytest-benchmark run."""

import re

import pytest

from benchmarks.cases import Case
from benchmarks.machine import DeviceClock
from benchmarks.suites import SUITES
from benchmarks.turns import Turns


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--suite", choices=SUITES, default="ops")
    parser.addoption("--seed", type=int, default=0, help="draws the shapes and the combinations")
    parser.addoption("--device", choices=("cpu", "cuda"), default="cpu")
    parser.addoption("--library", action="append", help="phikit and its first peer unless given")
    parser.addoption(
        "--match", default="", help="only the cases whose names this regex is found in"
    )
    parser.addoption("--attempts", type=int, default=1, help="times that each case is timed")


@pytest.fixture
def turns(pytestconfig: pytest.Config) -> Turns:
    return pytestconfig.pluginmanager.get_plugin("turns") or Turns()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    clock = DeviceClock() if option.device == "cuda" else None

    def mark(case: Case) -> pytest.MarkDecorator:
        timing = {"max_time": 0.003, "min_time": 5e-5} if case.is_small else {"max_time": 0.02}
        if clock and not case.is_small:
            timing = {"max_time": 0.012, "min_time": 0.004, "timer": clock}
        return pytest.mark.benchmark(group=case.name, min_rounds=3, disable_gc=True, **timing)

    suite = SUITES[option.suite]
    cases = [c for c in suite.draw(option.seed, option.device) if re.search(option.match, c.name)]
    metafunc.parametrize("case", [pytest.param(c, id=c.name, marks=mark(c)) for c in cases])
    metafunc.parametrize("library", option.library or [*suite.libraries[option.device]][:2])
    metafunc.parametrize("attempt", range(option.attempts))
