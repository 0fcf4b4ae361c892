"""Compiled kernels on disk. The cache is disposable: any trouble with it costs a recompile."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from importlib import util
from pathlib import Path

from phikit import loading, settings

MAX_BYTES = 512 << 20

_PACKAGE = Path(__file__).parents[1]
_DIGEST_BYTES = hashlib.sha256().digest_size
_SUFFIX = ".phikit"
_GROUPS = 16
"""Entries whose names start with one digit share a budget, so a write looks at few of them."""
_BLOCK_BYTES = 4096


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if it has run before.

    `key` names the kernel, the processor and any toolchain other than Numba and llvmlite.
    """
    name = hashlib.sha256(_environment() + key.encode()).hexdigest()
    path = settings.cache_directory() / f"{name}{_SUFFIX}"
    with contextlib.suppress(OSError):
        stored = _read_own(path)
        if stored[:_DIGEST_BYTES] == _checksum(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    with loading.undisturbed():
        code = build()
    with contextlib.suppress(OSError):
        _write_atomically(path, _checksum(name, code) + code)
        _trim_group_of(path)
    return code


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read_own(path: Path) -> bytes:
    """Nothing, if anyone else could have written it: what lies here gets executed."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return b""
        with contextlib.suppress(OSError):  # A read-only cache is still good.
            os.utime(file.fileno())
        return file.read()


def _write_atomically(path: Path, content: bytes) -> None:
    """For the owner's eyes only. The draft of a killed process is trimmed like any entry."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(_SUFFIX, f"{path.stem}-", path.parent)
    with open(descriptor, "wb") as file:
        file.write(content)
    os.replace(draft, path)


def _trim_group_of(path: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = []
    for each in path.parent.glob(f"{path.name[0]}*{_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
            status = each.stat()
            entries.append((status.st_mtime_ns, status.st_size, each))
    room = MAX_BYTES // _GROUPS
    for _, size, each in sorted(entries, reverse=True):
        room -= size + -size % _BLOCK_BYTES
        if room < 0:
            each.unlink(missing_ok=True)


@functools.cache
def _environment() -> bytes:
    """A digest of all the code that goes into a kernel, found without importing Numba."""
    sources = [_PACKAGE / name for name in ("dtypes.py", "arrays/host.py", "arrays/operand.py")]
    # What the library kernels fuse is in each kernel's own key.
    kernels = _PACKAGE.glob("kernels/**/*.py")
    sources += sorted(path for path in kernels if path.parent.name != "library")
    for library in ("numba", "llvmlite"):
        spec = util.find_spec(library)
        assert spec is not None and spec.origin is not None
        sources.append(Path(spec.origin).with_name("_version.py"))
    code = b"".join(source.read_bytes() for source in sources)
    return hashlib.sha256(code + sys.version.encode()).digest()
