"""The disk cache, as several processes see it."""

import shutil

import pytest

from phikit.kernels import cache
from tests import processes

SCRIPT = "print(pk.add(np.arange(3), 1), 'compiled' if 'numba' in sys.modules else 'loaded')"


def test_processes_fill_it_together_and_later_ones_need_no_compiler(tmp_path):
    together = [processes.start(SCRIPT, PHIKIT_CACHE_DIR=tmp_path) for _ in range(3)]
    assert all(processes.finish(process).startswith("[1 2 3]") for process in together)
    assert len(list(tmp_path.iterdir())) == 1
    assert processes.run(SCRIPT, PHIKIT_CACHE_DIR=tmp_path) == "[1 2 3] loaded"
    other_processor = processes.run(SCRIPT, PHIKIT_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic")
    assert other_processor == "[1 2 3] compiled"


def test_a_change_to_scalar_code_never_meets_a_stale_kernel(tmp_path):
    shutil.copytree(processes.ROOT / "phikit", tmp_path / "phikit")
    script = f"assert pk.__file__.startswith({str(tmp_path)!r}); {SCRIPT}"
    options = {"PHIKIT_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": tmp_path, "PYTHONSAFEPATH": 1}
    assert processes.run(script, **options) == "[1 2 3] compiled"
    with (tmp_path / "phikit/kernels/scalar/arithmetic.py").open("a") as source:
        source.write("\nscalar(aliases=['add'])(subtract)\n")
    assert processes.run(script, **options) == "[-1  0  1] compiled"


def test_numba_turned_off_for_debugging_still_compiles_for_phikit(tmp_path):
    script = """
        pk.set_num_threads(2)
        x = np.ones((700, 700), np.float32)
        print({round(float(pk.sum(pk.softmax(x)))) for _ in range(5)})
    """
    assert processes.run(script, PHIKIT_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1) == "{700}"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:40] + b"?" + b[41:]]
)
def test_a_damaged_entry_is_rebuilt(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("PHIKIT_CACHE_DIR", str(tmp_path))
    cache.cached("key", lambda: b"the first build")
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("key", lambda: b"the second") == b"the second"
    assert cache.cached("key", lambda: b"the third") == b"the second"


def test_a_folder_that_cannot_be_made_only_costs_a_rebuild(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PHIKIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"second"
