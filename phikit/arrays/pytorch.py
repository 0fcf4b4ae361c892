"""PyTorch tensors. Only imported once the user has passed one."""

from collections.abc import Callable
from typing import Any

import torch

from phikit.arrays.operand import CPU, VECTOR_BYTES, Device, Library, Operand, Spec
from phikit.dtypes import as_dtype, name_of
from phikit.errors import ArgumentError, DeviceError


class PyTorch(Library):
    def describe(self, array: Any, argument: str) -> Operand:
        _check_usable(array, argument)
        dtype, pointer = as_dtype(array.dtype, argument), array.data_ptr()
        if array.is_cpu:
            device, misalignment, stream = CPU, 0, 0
        else:
            device, misalignment = Device("cuda", array.device.index), pointer % VECTOR_BYTES
            stream = torch.cuda.current_stream(array.device).cuda_stream
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        lazy_signs = array.is_conj(), array.is_neg()
        spec = Spec(tuple(array.shape), strides, dtype, device, misalignment, *lazy_signs)
        writable = not array.is_inference() or torch.is_inference_mode_enabled()
        return Operand(spec, pointer, array, self, writable, stream)

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        strides = [stride // spec.dtype.itemsize for stride in spec.strides]
        dtype, device = getattr(torch, name_of(spec.dtype)), torch.device(str(spec.device))

        def allocate(stream: int) -> Operand:
            tensor = torch.empty_strided(spec.shape, strides, dtype=dtype, device=device)
            return Operand(spec, tensor.data_ptr(), tensor, self, stream=stream)

        return allocate

    def mark_written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)


def _check_usable(tensor: Any, argument: str) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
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
    if not tensor.data_ptr() and tensor.numel():
        raise ArgumentError(f"argument '{argument}' has no memory, expected a tensor with data")


PYTORCH = PyTorch()
