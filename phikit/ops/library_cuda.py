"""Runs a function of CuPy arrays on the GPU arrays of any library, without copying them.

While it runs, CuPy works on the caller's device and stream and draws on the caller's allocator. So
a result is an ordinary array of the caller's library, and no second pool of memory grows.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.arrays.adopt import adopt
from phikit.arrays.device_array import DEVICE_ARRAYS
from phikit.arrays.driver import DEFAULT_STREAM, LEGACY_STREAM
from phikit.arrays.operand import CPU, Operand, Spec
from phikit.arrays.overlap import is_gapless
from phikit.dtypes import FLOAT32, UINT8, DType, is_narrow
from phikit.errors import MissingExtraError
from phikit.meta import MetaTensor
from phikit.ops.algebra import cast
from phikit.ops.call import copy_into, run_in_order
from phikit.ops.job import Given, Job, Run
from phikit.ops.plan import plain

_INSTALL = "pip install 'phikit[cupy]', or 'phikit[cupy12]' for drivers before 580"
_OLDEST = 14

try:
    import cupy
except ImportError as error:
    raise MissingExtraError(f"on a GPU this op needs CuPy ({error}); {_INSTALL}") from error
if int(cupy.__version__.partition(".")[0]) < _OLDEST:
    raise MissingExtraError(f"CuPy is {cupy.__version__}, expected {_OLDEST} or newer; {_INSTALL}")


class _Borrowed(cupy.cuda.UnownedMemory):
    """Another library's memory as CuPy sees it."""

    def __init__(self, owner: Operand, *, is_new: bool) -> None:
        low, high = owner.spec.byte_range()
        super().__init__(owner.pointer + low, high - low, owner.array, owner.spec.device.ordinal)
        self.block = owner if is_new else None
        """Set if the memory was allocated for CuPy, so that a result may take it over."""


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        # CuPy can be set to read 0 as the thread's own default stream.
        return 0, self.handle or LEGACY_STREAM


def plan(job: Job, bind: Callable[[Any], Callable[..., Any]], *, is_kernel: bool) -> Run:
    """`bind(cupy)` is the function. One that is no kernel but calls ops gets what they take.

    For a kernel, scalars go to the device and float8, in which CuPy cannot compute, is widened.
    """
    function, leader = bind(cupy), [x.library for x in job.arrays].index(job.library)

    def run(things: Sequence[Any]) -> Any:
        pairs = zip(things, job.operands, strict=True)
        operands = [_readable(x, given, is_kernel) if given else x for x, given in pairs]
        arrays = [each for each in operands if isinstance(each, Operand)]
        stream = DEFAULT_STREAM if job.library is DEVICE_ARRAYS else arrays[leader].stream

        def work() -> Any:
            with cupy.cuda.Device(job.device.ordinal), _as_guest(job, stream):
                results = function(*(_for_cupy(each, is_kernel) for each in operands))
                listed = [results] if isinstance(job.checked.results, MetaTensor) else results
                pairs = zip(listed, job.checked.listed, strict=True)
                return job.checked.packed([_for_user(x, to.dtype, job, stream) for x, to in pairs])

        return run_in_order(work, arrays, job.device, stream)

    return run


def _is_cupy(job: Job) -> bool:
    return any(x.library is job.library and issubclass(x.type, cupy.ndarray) for x in job.arrays)


@contextlib.contextmanager
def _as_guest(job: Job, stream: int) -> Iterator[None]:
    if _is_cupy(job):
        yield
        return
    allocate = functools.partial(_allocate, job, stream)
    with cupy.cuda.Stream.from_external(_Stream(stream)), cupy.cuda.using_allocator(allocate):
        yield


def _allocate(job: Job, stream: int, nbytes: int) -> Any:
    block = job.library.allocator(Spec((nbytes,), (1,), UINT8, job.device))(stream)
    return cupy.cuda.MemoryPointer(_Borrowed(block, is_new=True), 0)


def _readable(thing: Any, given: Given, is_kernel: bool) -> Operand:
    """An operand that CuPy can read: plain, aligned, and of the dtype that is wanted."""
    operand, dtype = adopt(thing, given.name), given.wanted
    spec = operand.spec
    if is_kernel and is_narrow(dtype) and dtype.itemsize == 1:
        dtype = FLOAT32
    if spec.device == CPU:
        return adopt(operand.array.astype(dtype)[()], given.name)
    is_aligned = not any(each % dtype.itemsize for each in (operand.pointer, *spec.strides))
    if spec.dtype == dtype and spec.is_plain and is_aligned:
        return operand
    return adopt(cast(thing, dtype), given.name)


def _for_cupy(operand: Any, is_kernel: bool) -> Any:
    if not isinstance(operand, Operand):
        return operand
    spec, array = operand.spec, operand.array
    if spec.device == CPU:
        return cupy.asarray(array) if is_kernel else array[()]
    if isinstance(array, cupy.ndarray):
        return array
    memory = _Borrowed(operand, is_new=False)
    pointer = cupy.cuda.MemoryPointer(memory, operand.pointer - memory.ptr)
    return cupy.ndarray(spec.shape, spec.dtype, pointer, spec.strides)


def _for_user(result: Any, dtype: DType, job: Job, stream: int) -> Any:
    if isinstance(result, np.generic):  # From an op whose operands were all scalars.
        result = cupy.asarray(result)
    if result.dtype != dtype:
        result = cast(result, dtype)
    if _is_cupy(job):
        return result
    operand, block = adopt(result, "result"), getattr(result.data.mem, "block", None)
    # PyTorch has no negative strides, and a part would hold on to the whole.
    if block and operand.pointer == block.pointer and is_gapless(operand.spec):
        return job.library.laid_over(block, operand.spec)
    output = job.library.allocator(plain(operand.spec))(stream)
    return copy_into(output, operand).array
