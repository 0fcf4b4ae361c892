"""python -m phikit"""

import subprocess
import sys

import numpy as np
import pytest

import phikit as pk
from phikit import __main__ as command
from phikit import loading
from phikit.arrays import driver


@pytest.fixture
def run(tmp_path, capsys):
    def run(array):
        np.save(tmp_path / "x.npy", array)
        return command.main([str(tmp_path / "x.npy")]), capsys.readouterr().out

    return run


def test_without_arguments():
    done = subprocess.run([sys.executable, "-m", "phikit"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("agrees"), done.stderr) == (0, 6, "")


@pytest.mark.parametrize(
    ("array", "lines"),
    [
        (np.asfortranarray(np.arange(600, dtype=">i4").reshape(20, 30)), 6),
        (np.array([np.nan, np.inf, -1, 6e4, 1e-7], np.float16), 4),
        (np.float32(2), 3),
    ],
)
def test_a_users_array(run, array, lines):
    status, printed = run(array)
    assert (status, printed.count("agrees")) == (0, lines)


def test_a_wrong_kernel_is_found_out(run):
    entry = pk.register_kernel("sum", "cpu", "contiguous", lambda x, out: out.fill(10.001))
    try:
        status, printed = run(np.ones(10, np.float32))
    finally:
        entry.remove()
    assert (status, printed.count("DIFFERS")) == (1, 1)


@pytest.mark.parametrize(
    ("array", "cause"), [(["text"], "dtype"), ([None], "objects"), (np.ones((0, 2)), "empty")]
)
def test_an_array_that_cannot_be_used(run, capsys, array, cause):
    with pytest.raises(SystemExit):
        run(array)
    assert cause in capsys.readouterr().err


def test_a_driver_without_the_extra_prints_the_install_command(run, monkeypatch):
    monkeypatch.setattr(command, "nvidia_driver_present", lambda: True)
    monkeypatch.setattr(driver, "drivers", {})
    monkeypatch.delitem(sys.modules, "phikit.arrays.cuda_driver", raising=False)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    loading.load.cache_clear()
    status, printed = run(np.float32(2))
    assert status == 0
    assert "pip install" in printed
    assert "CPU threads" in printed


def test_a_gpu_is_preferred(run, monkeypatch, cuda_target):
    monkeypatch.setattr(command, "nvidia_driver_present", lambda: True)
    status, printed = run(np.arange(12, dtype=np.float32).reshape(3, 4))
    assert (status, printed.count("agrees")) == (0, 6)
    assert cuda_target.driver.name in printed
