"""The options of the pytest-benchmark run."""

import pytest

from benchmarks.cases import Case, draw_cases
from benchmarks.machine import DeviceClock


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=0, help="draws the shapes and the combinations")
    parser.addoption("--device", choices=("cpu", "cuda"), default="cpu")
    parser.addoption("--library", action="append", help="phikit and numpy unless given")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    clock = DeviceClock() if option.device == "cuda" else None

    def mark(case: Case) -> pytest.MarkDecorator:
        timing = {"max_time": 0.01, "min_time": 5e-5} if case.is_small else {"max_time": 0.08}
        if clock and not case.is_small:
            timing = {"max_time": 0.02, "min_time": 0.004, "timer": clock}
        return pytest.mark.benchmark(group=case.name, min_rounds=5, disable_gc=True, **timing)

    cases = draw_cases(option.seed, option.device)
    metafunc.parametrize("case", [pytest.param(c, id=c.name, marks=mark(c)) for c in cases])
    metafunc.parametrize("library", option.library or ["phikit", "numpy"])
