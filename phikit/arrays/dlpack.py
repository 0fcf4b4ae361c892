"""DLPack capsules, read and made. The structures are those of version 1 of dlpack.h."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from phikit.arrays.operand import CPU, Device, Spec, dense_strides
from phikit.dtypes import NAMES, DType, as_dtype, name_of
from phikit.errors import ArgumentError, DeviceError, DTypeError

VERSION = (1, 1)
"""The first with float8."""
CUDA = 2
_HOST_TYPES = (1, 3)  # Plain and pinned.
_CUDA_TYPES = (CUDA, 13)  # Plain and managed.
_READ_ONLY = 1

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMES = {
    **{
        (code, bits): f"{family}{bits}"
        for code, family in _FAMILIES.items()
        for bits in (8, 16, 32, 64, 128)
        if f"{family}{bits}" in NAMES
    },
    (6, 8): "bool",
    (10, 8): "float8_e4m3fn",
    (12, 8): "float8_e5m2",
}
_CODES = {name: code for (code, _), name in _NAMES.items()}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


# Prototypes of our own, since the attributes of `ctypes.pythonapi` are shared with all libraries.
_by_name = (ctypes.py_object, ctypes.c_char_p)
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_by_name)(("PyCapsule_IsValid", ctypes.pythonapi))
_content = ctypes.PYFUNCTYPE(ctypes.c_size_t, *_by_name)(("PyCapsule_GetPointer", ctypes.pythonapi))


def structures_in(capsule: Any) -> tuple[Tensor | None, Versioned | None]:
    """Views of an unused capsule's content. One from before version 1 has no header."""
    if _is_named(capsule, b"dltensor_versioned"):
        header = Versioned.from_address(_content(capsule, b"dltensor_versioned"))
        return header.tensor, header
    if _is_named(capsule, b"dltensor"):
        return Tensor.from_address(_content(capsule, b"dltensor")), None
    return None, None


def device_named(device_type: int, device_id: int, argument: str) -> Device:
    if device_type in _HOST_TYPES:
        return CPU
    if device_type in _CUDA_TYPES:
        return Device("cuda", device_id)
    raise DeviceError(
        f"argument '{argument}' is on DLPack device type {int(device_type)}, expected cpu or cuda"
    )


def unpack(capsule: Any, argument: str) -> tuple[Spec, int, bool]:
    """The layout, pointer and writability of a capsule's tensor, valid while the capsule lives.

    The capsule stays marked as unused, so that its own destructor calls the producer's deleter.
    """
    tensor, header = structures_in(capsule)
    if tensor is None or (header is not None and header.major != VERSION[0]):
        exported = repr(capsule) if header is None else f"DLPack {header.major}.{header.minor}"
        raise ArgumentError(
            f"argument '{argument}' exported {exported}, expected an unused DLPack 0 or 1 capsule"
        )
    dtype, shape = _dtype_of(tensor, argument), tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple([step * dtype.itemsize for step in tensor.strides[: tensor.ndim]])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    device = device_named(tensor.device_type, tensor.device_id, argument)
    # An old capsule cannot say that it is read-only, and JAX exports its immutable arrays so.
    writable = header is not None and not header.flags & _READ_ONLY
    return Spec(shape, strides, dtype, device), tensor.data + tensor.byte_offset, writable


def _dtype_of(tensor: Tensor, argument: str) -> DType:
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _NAMES:
        raise DTypeError(
            f"argument '{argument}' has DLPack type code {tensor.code} with {tensor.lanes} x "
            f"{tensor.bits} bits, expected one of {', '.join(NAMES)}"
        )
    return as_dtype(_NAMES[tensor.code, tensor.bits])


def pack(spec: Spec, pointer: int, owner: object, *, writable: bool, versioned: bool) -> Any:
    """A capsule for GPU memory, which keeps `owner` alive until its consumer lets go.

    Consumers call the deleter from any thread, with an exception pending, or after Python has shut
    down, none of which a ctypes callback survives. So NumPy, whose deleter is C, exports a
    stand-in that is never read, and the device and dtype are then corrected in the capsule.
    """
    if not spec.dtype.isnative:
        raise BufferError(f"the array has dtype {spec.dtype}, but DLPack has one byte order only")
    itemsize = spec.dtype.itemsize
    interface = {
        "version": 3,
        "shape": spec.shape,
        "strides": spec.strides,
        "typestr": np.dtype(complex if itemsize == 16 else f"u{itemsize}").str,
        "data": (pointer, not writable),
    }
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    capsule = stand_in.__dlpack__(max_version=VERSION if versioned else None)
    tensor, header = structures_in(capsule)
    assert tensor is not None
    tensor.data = pointer if spec.size else 0
    tensor.device_type, tensor.device_id = CUDA, spec.device.ordinal
    tensor.code = _CODES[name_of(spec.dtype)]
    if header is not None:
        header.minor = VERSION[1]
    return capsule
