"""A stand-in for CuPy 14, whose arrays lie in the PTX executor's memory. NumPy does the work.

It refuses what CuPy does: host arrays as operands, float8, and the functions and keywords that only
NumPy has. What CuPy leaves undefined differs from NumPy: new memory holds junk, and of several
writes to one element the first wins. Each call goes into the log of the current device's driver,
as a `Work` on the current stream.
"""

import contextlib
import functools
import operator
import sys
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from phikit import loading
from phikit.arrays.device_array import Allocation
from phikit.arrays.driver import driver_for, stream_named
from phikit.arrays.operand import dense_strides

_FUNCTIONS = """
    all amax amin any arange argmax argmin argpartition argsort around array ascontiguousarray
    asarray bincount broadcast_arrays broadcast_to clip concatenate copy copyto count_nonzero
    cumprod cumsum diagonal diff dot einsum empty empty_like expand_dims eye flatnonzero flip full
    full_like indices isin lexsort linspace matmul max mean min moveaxis nonzero ones ones_like
    outer pad partition prod put_along_axis putmask ravel repeat reshape roll round searchsorted
    sort split squeeze stack sum swapaxes take take_along_axis tensordot tile trace transpose tri
    tril triu unique vdot where zeros zeros_like
"""
_METHODS = """
    all any argmax argmin argpartition argsort astype clip conj copy cumprod cumsum diagonal dot
    fill flatten item max mean min nonzero partition prod ravel repeat reshape round searchsorted
    sort squeeze sum swapaxes take tolist transpose view __bool__ __int__ __float__ __complex__
    __abs__ __neg__ __invert__ __lt__ __le__ __gt__ __ge__ __eq__ __ne__ __getitem__
"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_SAME_AS_NUMPY = "broadcast_shapes dtype finfo iinfo inf nan newaxis pi promote_types result_type"
_NUMPY_ONLY_UFUNCS = {"isnat", "matvec", "spacing", "vecdot", "vecmat"}
_NUMPY_ONLY_KEYWORDS = {"initial", "mode", "stable", "where", "writeable"}
_TAKEN_ALL_THE_SAME = {("copyto", "where"), ("pad", "mode")}
_UFUNC_METHODS = {
    "accumulate": ("add", "multiply"),
    "at": ("add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"),
    "reduce": ("add", "multiply", "maximum", "minimum"),
    "reduceat": ("add",),
}
_ATOMIC_DTYPES = ("int32", "uint32", "uint64", "float32", "float64")
_TAKE_HOST_ARRAYS = ("array", "asarray", "__getitem__", "__setitem__")


class Work(NamedTuple):
    name: str
    stream: int
    uploaded: int
    """Elements that came from the host."""
    downloaded: int
    """Elements that went there, which makes the host wait."""


class Stream:
    def __init__(self, ptr):
        self.ptr = ptr

    @classmethod
    def from_external(cls, stream):
        return cls(stream.__cuda_stream__()[1])

    def __enter__(self):
        _streams[_devices[-1]].append(self)
        return self

    def __exit__(self, *error):
        _streams[_devices[-1]].pop()


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self.device_id, self._owner = ptr, size, device_id, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def _from_own_pool(nbytes):
    memory = Allocation(driver_for(_devices[-1]), nbytes)
    return MemoryPointer(UnownedMemory(memory.pointer, nbytes, memory, _devices[-1]), 0)


_devices, _streams, _allocators = [0], {0: [Stream(0)], 1: [Stream(0)]}, [_from_own_pool]


@contextlib.contextmanager
def _pushed(stack, item):
    stack.append(item)
    try:
        yield
    finally:
        stack.pop()


class ndarray:
    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr, strides):
        self.data, self.device = memptr, SimpleNamespace(id=memptr.mem.device_id)
        if 0 in shape:
            self._values = np.empty(shape, dtype)
            return
        self._region = driver_for(self.device.id).memory.regions.below(memptr.ptr)
        offset = memptr.ptr - self._region.base
        self._values = np.ndarray(shape, dtype, self._region.data, offset, strides)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, key, value):
        _call("__setitem__", _scatter, self, key, value)

    T = property(lambda self: self.transpose())
    real = property(lambda self: _call("real", np.real, self))
    imag = property(lambda self: _call("imag", np.imag, self))


def _scatter(array, key, value):
    if not any(isinstance(x, np.ndarray | list) for x in (key if type(key) is tuple else [key])):
        array[key] = value
        return
    places = np.arange(array.size).reshape(array.shape)[key]
    values = np.empty(np.shape(places), array.dtype)
    values[...] = value
    array.flat[np.ravel(places)[::-1]] = values.ravel()[::-1]


def _mapped(change, thing):
    if isinstance(thing, tuple | list):
        return getattr(type(thing), "_make", type(thing))([_mapped(change, x) for x in thing])
    if isinstance(thing, dict):
        return {key: _mapped(change, value) for key, value in thing.items()}
    return change(thing)


def _call(name, function, *arguments, **options):
    """Run a NumPy function on the arrays' memory, and put what it returns on the device."""
    arrays, uploaded = [], []

    def unwrapped(thing):
        if isinstance(thing, ndarray):
            assert thing.device.id == _devices[-1], f"{name} ran on another device than its operand"
            assert "float8" not in thing.dtype.name, f"CuPy has no {name} of {thing.dtype}"
            arrays.append(thing)
            return thing._values
        if isinstance(thing, np.ndarray):
            if name not in _TAKE_HOST_ARRAYS:
                raise TypeError(f"{name}: Unsupported type <class 'numpy.ndarray'>")
            uploaded.append(thing.size)
        return thing

    for keyword in _NUMPY_ONLY_KEYWORDS.intersection(options):
        assert (name, keyword) in _TAKEN_ALL_THE_SAME, f"CuPy's {name} takes no {keyword}"
    with np.errstate(all="ignore"):
        result = function(*_mapped(unwrapped, arguments), **_mapped(unwrapped, options))
    if name in ("array", "asarray") and not arrays:
        uploaded = [result.size]
    if name.startswith("empty"):
        result.ravel("K").view(np.uint8)[:] = 0xA5
    is_read = name in ("item", "tolist", "__bool__", "__int__", "__float__", "__complex__")
    stream = stream_named(_streams[_devices[-1]][-1].ptr)
    work = Work(name, stream, sum(uploaded), arrays[0].size if is_read else 0)
    driver_for(_devices[-1]).log.append(work)
    return result if is_read else _mapped(functools.partial(_on_device, arrays), result)


def _on_device(operands, result):
    if not isinstance(result, np.ndarray | np.generic):
        return result
    result = np.asarray(result)
    for each in operands:
        if result is each._values:
            return each
        if each.size and np.may_share_memory(result, each._region.data):
            address = each._region.base + result.ctypes.data - each._region.data.ctypes.data
            pointer = MemoryPointer(each.data.mem, address - each.data.mem.ptr)
            return ndarray(result.shape, result.dtype, pointer, result.strides)
    order = range(result.ndim) if np.isfortran(result) else None
    strides = dense_strides(result.shape, result.itemsize, order)
    new = ndarray(result.shape, result.dtype, _allocators[-1](result.nbytes), strides)
    if result.size:
        new._values[...], new._region.written = result, None
    return new


def _calling(name, function):
    return lambda *arguments, **options: _call(name, function, *arguments, **options)


class _Ufunc:
    def __init__(self, ufunc):
        self._ufunc, self.__name__ = ufunc, ufunc.__name__

    def __call__(self, *arguments, **options):
        assert {"casting", "dtype", "out"} >= {*options}, f"CuPy's ufuncs refuse some of {options}"
        return _call(self.__name__, self._ufunc, *arguments, **options)

    def __getattr__(self, method):
        if method != "outer" and self.__name__ not in _UFUNC_METHODS.get(method, ()):
            raise AttributeError(f"CuPy has no {self.__name__}.{method}")

        def run(x, *arguments, **options):
            assert method != "at" or x.dtype.name in _ATOMIC_DTYPES, f"no atomics on {x.dtype}"
            return getattr(self._ufunc, method)(x, *arguments, **options)

        return _calling(f"{self.__name__}.{method}", run)


for _name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _name in _METHODS.split() + [f"__{s}{op}__" for op in _OPERATORS.split() for s in ("", *"ri")]:
    setattr(ndarray, _name, _calling(_name, getattr(np.ndarray, _name)))

cupy = ModuleType("cupy")
cupy.__version__, cupy.ndarray = "14.3.0", ndarray
for _name, _value in vars(np).items():
    if _name in _FUNCTIONS.split():
        setattr(cupy, _name, _calling(_name, _value))
    elif isinstance(_value, np.ufunc) and _name not in _NUMPY_ONLY_UFUNCS:
        setattr(cupy, _name, _Ufunc(_value))
    elif _name in _SAME_AS_NUMPY.split() or any(_value is x for x in np.sctypeDict.values()):
        setattr(cupy, _name, _value)
_strided = _calling("as_strided", np.lib.stride_tricks.as_strided)
cupy.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_strided))
cupy.cuda = SimpleNamespace(
    Device=functools.partial(_pushed, _devices),
    MemoryPointer=MemoryPointer,
    Stream=Stream,
    UnownedMemory=UnownedMemory,
    alloc=lambda nbytes: _allocators[-1](nbytes),
    get_current_stream=lambda device_id: _streams[device_id][-1],
    runtime=SimpleNamespace(is_hip=False, getDevice=lambda: _devices[-1]),
    using_allocator=functools.partial(_pushed, _allocators),
)


@contextlib.contextmanager
def installed():
    """Have `import cupy` give the stand-in. It needs the executor, as from `ptx_target`."""
    users = ("phikit.arrays.cupy_arrays", "phikit.ops.library_cuda")
    before = {name: sys.modules.pop(name, None) for name in ("cupy", *users)}
    sys.modules["cupy"] = cupy
    loading.load.cache_clear()
    try:
        yield cupy
    finally:
        loading.load.cache_clear()
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module is not None:
                sys.modules[name] = module
