"""Fixtures and options for all tests. `tests/targets.py` describes the targets."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from phikit.arrays.driver import driver_for
from tests import fake_cupy, targets

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,  # The first example of a kind compiles a kernel.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("exhaustive", settings.get_profile("quick"), max_examples=500)


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="also run the full op, dtype and layout matrix"
    )


def pytest_configure(config):
    settings.load_profile("exhaustive" if config.getoption("exhaustive") else "quick")
    # Workers and subprocesses inherit the folder, so each kernel compiles once.
    if not os.environ.get("PHIKIT_CACHE_DIR"):
        if hasattr(config, "cache"):
            os.environ["PHIKIT_CACHE_DIR"] = str(config.cache.mkdir("kernels"))
        else:
            folder = tempfile.TemporaryDirectory(prefix="phikit-kernels-")
            config.add_cleanup(folder.cleanup)
            os.environ["PHIKIT_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exhaustive"):
        config.hook.pytest_deselected(
            items=[i for i in items if i.get_closest_marker("exhaustive")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


def pytest_itemcollected(item):
    for name in ("ptx", "gpu"):
        if name in getattr(item, "fixturenames", ()):
            item.add_marker(name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not targets.has_gpu():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture
def cpu():
    return targets.CpuTarget()


@pytest.fixture
def ptx():
    with targets.ptx_target() as target:
        yield target


@pytest.fixture
def imitated_cupy(ptx):
    with fake_cupy.installed() as cupy:
        yield cupy


@pytest.fixture
def gpu():
    return targets.GpuTarget(driver_for(0))


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("ptx", marks=pytest.mark.ptx),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def target(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(
    params=[pytest.param("ptx", marks=pytest.mark.ptx), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def cuda_target(request):
    """Like `target`, without the CPU."""
    return request.getfixturevalue(request.param)
