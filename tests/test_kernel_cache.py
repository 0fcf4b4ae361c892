"""The disk cache, as several processes see it."""

import os
import shutil
import stat
import time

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


def test_eight_processes_fill_it_though_one_is_killed_as_it_writes(tmp_path):
    script = """
        import phikit.kernels.cache
        if "DOOMED" in os.environ:
            os.replace = lambda draft, path: (os.truncate(draft, 100), os.kill(os.getpid(), 9))
            pk.kernels.cache._read_own = lambda path: b""  # As if it had started first.
        x = np.arange(60.0).reshape(3, 20)
        print((pk.add(x, x) == x + x).all(), (pk.sum(x, 1) == x.sum(1)).all())
    """
    doomed = processes.start(script, PHIKIT_CACHE_DIR=tmp_path, DOOMED=1)
    others = [processes.start(script, PHIKIT_CACHE_DIR=tmp_path) for _ in range(7)]
    assert [*map(processes.finish, others)] == ["True True"] * 7
    doomed.communicate()
    assert doomed.returncode == -9
    assert processes.run(script, PHIKIT_CACHE_DIR=tmp_path) == "True True"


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


def test_it_is_private_and_trusts_no_one_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PHIKIT_CACHE_DIR", str(folder := tmp_path / "kernels"))
    cache.cached("key", lambda: b"first")
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, entry)] == [0o700, 0o600]
    entry.chmod(0o602)
    assert cache.cached("key", lambda: b"second") == b"second"
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.cached("key", lambda: b"third") == b"third"


def test_it_keeps_what_is_in_use_within_its_size_and_deletes_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PHIKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 1 << 20)
    for digit in "0123456789abcdef":
        (tmp_path / f"{digit}.txt").write_bytes(bytes(1 << 17))
    cache.cached("in use", lambda: b"first")
    for key in range(200):
        cache.cached(str(key), lambda: bytes(16_000))
        time.sleep(0.002)  # File times are coarse.
        assert cache.cached("in use", lambda: b"second") == b"first"
    assert 1 << 19 < sum(each.stat().st_size for each in tmp_path.glob("*.phikit")) <= 1 << 20
    assert len([*tmp_path.glob("*.txt")]) == 16


def test_a_folder_that_cannot_be_made_only_costs_a_rebuild(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PHIKIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"second"
