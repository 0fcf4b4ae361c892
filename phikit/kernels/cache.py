"""Compiled kernels on disk. The cache is disposable: any trouble with it costs a recompile."""

import contextlib
import functools
import hashlib
import logging  # noqa: F401 (for the order of the fork hooks)
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from importlib import util
from pathlib import Path

from phikit import settings

_PACKAGE = Path(__file__).parents[1]
_DIGEST_BYTES = hashlib.sha256().digest_size

compile_lock = threading.RLock()
"""Held while compiling or loading code. A fork waits for it, so no child inherits it locked."""
# The last hook registered runs first. That of `logging` takes a lock that Numba needs to finish.
os.register_at_fork(
    before=compile_lock.acquire,
    after_in_parent=compile_lock.release,
    after_in_child=compile_lock.release,
)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if it has run before.

    `key` names the kernel, the processor and any toolchain other than Numba and llvmlite.
    """
    name = hashlib.sha256(_environment() + key.encode()).hexdigest()
    path = settings.cache_directory() / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _checksum(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    with compile_lock:
        code = build()
    with contextlib.suppress(OSError):
        _write_atomically(path, _checksum(name, code) + code)
    return code


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    # Only the owner may write here, since what lies here gets executed.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        draft.replace(path)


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
