"""PyTorch tensors. Only imported once the user has passed one."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from phikit.arrays.host import all_memory
from phikit.arrays.operand import (
    CPU,
    VECTOR_BYTES,
    Device,
    DirectLibrary,
    Operand,
    Spec,
    TensorLayout,
)
from phikit.dtypes import DType, as_dtype, name_of
from phikit.errors import ArgumentError, DeviceError

_HUGE_PAGES_FROM = 4 << 20
_IMPLEMENTATION_WORDS = 26
"""The size that PyTorch holds its TensorImpl to."""
_STORAGE_BYTES = 88
"""Of its StorageImpl, at the least."""
_ADDED_TO_NUMPY = 2
"""The `isbuiltin` of the dtypes of ml_dtypes."""
_libc = ctypes.CDLL(None)


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """PyTorch's own error is no MemoryError, and training loops catch that one."""


class PyTorch(DirectLibrary):
    def describe(self, array: Any, argument: str) -> Operand:
        _check_usable(array, argument)
        dtype, pointer = as_dtype(array.dtype, argument), array.data_ptr()
        if array.is_cpu:
            device, misalignment, stream = CPU, 0, 0
        else:
            device, misalignment = Device("cuda", array.device.index), pointer % VECTOR_BYTES
            stream = self.current_stream(device.ordinal)()
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        lazy_signs = array.is_conj(), array.is_neg()
        spec = Spec(tuple(array.shape), strides, dtype, device, misalignment, *lazy_signs)
        _check_storage(array, spec, argument)
        return Operand(spec, pointer, array, self, _is_writable(array), stream)

    def current_stream(self, ordinal: int) -> Callable[[], int]:
        return functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)

    def factory(self, spec: Spec) -> Callable[[], Any]:
        strides = tuple([stride // spec.dtype.itemsize for stride in spec.strides])
        dtype = _torch_dtype(spec.dtype)
        if spec.device != CPU:
            return _gpu_factory(spec.shape, strides, dtype, spec.device.ordinal)
        # What torch.compile's own code allocates with. It takes half as long as `torch.empty`.
        empty = torch._C._dynamo.guards._empty_strided_cpu
        new_tensor = functools.partial(empty, spec.shape, strides, dtype)
        is_large = spec.size * spec.dtype.itemsize >= _HUGE_PAGES_FROM
        return functools.partial(_on_huge_pages, new_tensor) if is_large else new_tensor

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        new_tensor = self.factory(spec)

        def allocate(stream: int) -> Operand:
            tensor = new_tensor()
            return Operand(spec, tensor.data_ptr(), tensor, self, stream=stream)

        return allocate

    def viewer(self, spec: Spec) -> Callable[[Any], Any] | None:
        # `tensor.numpy()` is slower, lacks dtypes, and stops the tensor from ever being resized.
        if not (spec.is_plain and spec.size):
            return None
        shape, strides, dtype, memory = *spec[:3], all_memory()
        return lambda tensor: np.ndarray(shape, dtype, memory, tensor.data_ptr() - 1, strides)

    def take_over(self, array: Any) -> Any:
        if type(array) is not np.ndarray or not array.flags.writeable:
            array = np.array(array)
        try:
            tensor = _from_numpy(array)
        except ValueError:  # It has negative strides.
            tensor = _from_numpy(array.copy())
        return _resizable()(tensor)

    def laid_over(self, block: Operand, spec: Spec) -> Any:
        strides = [stride // spec.dtype.itemsize for stride in spec.strides]
        tensor = block.array.new_empty(0, dtype=_torch_dtype(spec.dtype))
        return tensor.set_(block.array.untyped_storage(), 0, spec.shape, strides)

    def mark_written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)

    @functools.cached_property
    def tensor_layout(self) -> TensorLayout | None:
        """Found by looking at known tensors. Asking `is_neg` would take a sixth of a small call."""
        complex_one = torch.from_numpy(np.ones(100, complex))[99:]
        samples = complex_one, complex_one.conj(), complex_one.conj().imag
        in_object = torch._C.TensorBase.__basicsize__ // 8
        implementation = _word_holding({id(x): x._cdata for x in samples}, in_object)
        keys = _word_holding(
            {x._cdata: torch._C._dispatch_keys(x).raw_repr() for x in samples},
            _IMPLEMENTATION_WORDS,
        )
        offsets = {x._cdata: int(x.storage_offset()) for x in samples}
        storages = {x._cdata: torch._C._storage_address(x) for x in samples}
        capacity = {storages[complex_one._cdata]: complex_one.untyped_storage().nbytes()}
        words = (
            *(implementation, keys),
            *(_word_holding(each, _IMPLEMENTATION_WORDS) for each in (offsets, storages)),
            _word_holding(capacity, _STORAGE_BYTES // 8),
        )
        if None in words or not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            return None
        return TensorLayout((torch.Tensor, torch.nn.Parameter), *words)

    def guard(self, array: Any, *, is_output: bool) -> Callable[[Any], bool] | None:
        def admit(tensor: Any) -> bool:
            if _would_lose_grad(tensor) or (is_output and not _is_writable(tensor)):
                return False
            if is_output:
                self.mark_written(tensor)
            return True

        return admit if is_output or array.requires_grad else None


def _torch_dtype(dtype: DType) -> Any:
    return getattr(torch, name_of(dtype))


def _gpu_factory(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, ordinal: int
) -> Callable[[], Any]:
    def new_tensor() -> Any:
        try:
            if torch._C._cuda_getDevice() == ordinal:  # The quick way takes no device.
                return torch._C._dynamo.guards._empty_strided_cuda(shape, strides, dtype)
            return torch.empty_strided(shape, strides, dtype=dtype, device=f"cuda:{ordinal}")
        except torch.OutOfMemoryError as error:
            raise OutOfMemoryError(*error.args) from None

    return new_tensor


def _from_numpy(array: np.ndarray) -> Any:
    if array.dtype.isbuiltin != _ADDED_TO_NUMPY:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(_torch_dtype(array.dtype))


@functools.cache
def _resizable() -> Callable[[Any], Any]:
    """What makes an ordinary tensor of one from `from_numpy`, which cannot grow or be an `out`.

    Its storage lacks only a flag and an allocator. They are found by looking at known storages,
    and if they are not where they are expected, the tensor is copied instead.
    """
    address_of, own = torch._C._storage_address, torch.empty(1, device="cpu")
    before = ctypes.string_at(address_of(own), _STORAGE_BYTES)
    own.numpy()  # Which clears the flag.
    after = ctypes.string_at(address_of(own), _STORAGE_BYTES)
    changed = [at for at in range(_STORAGE_BYTES) if before[at] != after[at]]
    if len(changed) != 1 or (before[changed[0]], after[changed[0]]) != (1, 0):
        return torch.clone
    # Other flags follow, and the allocator is the first pointer after them that is set.
    flag, foreign = changed[0], torch.from_numpy(np.empty(1))
    words = range(flag // 8 * 8 + 8, _STORAGE_BYTES, 8)
    start = next((at for at in words if any(before[at : at + 8])), None)
    if start is None or any(ctypes.string_at(address_of(foreign) + start, 8)):
        return torch.clone
    allocator = before[start : start + 8]
    cells = memoryview(all_memory().obj).cast("B")

    def mend(tensor: Any) -> Any:
        at = address_of(tensor) - 1
        cells[at + flag], cells[at + start : at + start + 8] = 1, allocator
        return tensor

    return mend


def _word_holding(values: dict[int, int], words: int) -> Any:
    """The first word that has the given value in the struct at each address, if there is one."""
    for word in range(words):
        if all(ctypes.c_uint64.from_address(at + 8 * word).value == x for at, x in values.items()):
            return word
    return None


def allocating(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of PyTorch, for which lack of host memory is a plain RuntimeError."""
    try:
        return function(*arguments)
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        raise OutOfMemoryError(*error.args) from None


def _on_huge_pages(new_tensor: Callable[[], Any]) -> Any:
    """Fresh memory is faulted in several times faster so. NumPy asks for them; PyTorch does not."""
    tensor = allocating(new_tensor)
    if sys.platform == "linux":
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = tensor.data_ptr() + skipped, tensor.nbytes - skipped
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


def _is_writable(tensor: Any) -> bool:
    return not tensor.is_inference() or torch.is_inference_mode_enabled()


def _would_lose_grad(tensor: Any) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _check_usable(tensor: Any, argument: str) -> None:
    if _would_lose_grad(tensor):
        raise ArgumentError(
            f"argument '{argument}' requires grad, which the result would lose; "
            f"expected {argument}.detach(), or a call under torch.no_grad()"
        )
    if not (tensor.is_cpu or (tensor.is_cuda and torch.version.cuda)):
        raise DeviceError(f"argument '{argument}' is on {tensor.device}, expected cpu or cuda")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.layout is not torch.strided or tensor.is_nested or is_wrapper:
        raise ArgumentError(
            f"argument '{argument}' is a sparse, nested or wrapper tensor "
            f"({type(tensor).__name__}, {tensor.layout}), expected a plain strided one"
        )


def _check_storage(tensor: Any, spec: Spec, argument: str) -> None:
    """Sharded training frees or shrinks a parameter's storage under its views."""
    reach, skipped = spec.byte_range()[1], tensor.storage_offset() * spec.dtype.itemsize
    is_null = tensor.data_ptr() in (0, skipped)
    if reach and (is_null or skipped + reach > tensor.untyped_storage().nbytes()):
        raise ArgumentError(
            f"argument '{argument}' has no memory for some elements, expected a tensor with data"
        )


PYTORCH = PyTorch()
