"""Ops that read arrays from files."""

import os
from typing import Any

import numpy as np

from phikit.arrays.operand import CPU
from phikit.dtypes import UINT8, as_dtype
from phikit.errors import ArgumentError, DeviceError, FormatError, TraceError, raised_by
from phikit.meta import MetaTensor
from phikit.ops.making import META, as_device
from phikit.ops.registry import public
from phikit.trace.scope import current_recorder

__all__ = ["load", "read_file"]


@public
def read_file(filename: str | os.PathLike[str], *, device: Any = None) -> Any:
    """A file's bytes, as a vector of uint8. With `device="meta"` the file is not opened."""
    with raised_by("read_file"):
        if _is_described(filename, device):
            return MetaTensor.trusted((None,), UINT8)
    with open(filename, "rb") as file:
        # What reports no size, such as a pipe, can only be read to its end.
        if os.fstat(file.fileno()).st_size and file.seekable():
            return np.fromfile(file, UINT8)
        return np.frombuffer(bytearray(file.read()), UINT8)


@public
def load(filename: str | os.PathLike[str], *, device: Any = None) -> Any:
    """The array in a .npy file. Nothing is unpickled. `device="meta"` reads its header alone."""
    with raised_by("load"):
        is_described = _is_described(filename, device)
        try:
            # Mapping compares the header with the file's size before anything is allocated.
            with np.errstate(over="ignore"):
                mapped = np.lib.format.open_memmap(filename, "r")
        except OSError:
            raise
        except Exception as error:  # NumPy parses the header as Python, which can raise anything.
            raise FormatError(
                f"argument 'filename' is {filename!r}, expected a .npy file of numbers: {error}"
            ) from None
        dtype = as_dtype(mapped.dtype, "filename")
        return MetaTensor.trusted(mapped.shape, dtype) if is_described else np.array(mapped, dtype)


def _is_described(filename: Any, device: Any) -> bool:
    """Whether only a MetaTensor is asked for, after the checks that both ops share."""
    if not isinstance(filename, str | bytes | os.PathLike):
        raise ArgumentError(f"argument 'filename' is {filename!r}, expected a path")
    if as_device(device) not in (CPU, META):
        raise DeviceError(
            f"argument 'device' is {device!r}, expected 'cpu' or 'meta' and then pk.to_device"
        )
    if current_recorder.get():
        raise TraceError(
            "it is called in a traced function, which would read the file only once; "
            "expected the array as an argument"
        )
    return as_device(device) is META
