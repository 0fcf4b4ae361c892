"""Everything about a call that its shapes, strides and dtypes decide, worked out once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.operand import CPU, Device, Library, Operand, Spec
from phikit.arrays.overlap import may_overlap_itself
from phikit.dispatch import Kernel, Key, Op
from phikit.dtypes import as_dtype, name_of, same_kind_or_wider
from phikit.errors import DeviceError, DTypeError, OutputError, ShapeError
from phikit.kernels.call import Call, Program
from phikit.kernels.expression import Builder
from phikit.kernels.layout import memory_order
from phikit.meta import Inference, MetaTensor, Number
from phikit.meta.reduction import widened
from phikit.meta.tensor import checked_result
from phikit.ops.memory import recycling
from phikit.settings import Flags

Input = tuple[Spec, Library] | type
"""An array and its library, or the type of a Python number."""


class Plan(NamedTuple):
    call: Call
    kernel: Kernel
    program: Program | None
    """None if the result is empty."""
    result: Spec
    allocate: Callable[[int], Operand]
    library: Library
    leader: int
    """The input whose library and stream the result takes."""
    copies: tuple[int, ...]
    """Inputs to be replaced by plain row-major copies before the kernel sees them."""
    may_alias: tuple[bool, ...]
    """Which inputs `out` may replace in place, should they start at the same address."""


def make_plan(
    op: Op, inputs: Sequence[Input], attributes: tuple[Any, ...], out: Spec | None, flags: Flags
) -> Plan:
    inference = op.infer(*map(_meta_of, inputs), *attributes)
    if out is not None:
        inference = fit_output(inference, _meta_of((out, host.NUMPY)))
        if may_overlap_itself(out):
            raise OutputError(
                f"argument 'out' has shape {out.shape} and byte strides {out.strides}, so that "
                "its elements may overlap; expected memory of its own for each"
            )
    arrays = [
        (Spec((), (), dtype), host.VALUES) if isinstance(each, type) else each
        for each, dtype in zip(inputs, inference.casts, strict=True)
    ]
    specs = [spec for spec, _ in arrays]
    leader, device = leader_of(arrays), common_device(op.operands, arrays, out)

    is_elementwise = inference.reduced is None
    reads_views = flags.use_stride_kernel and (
        flags.use_stride_compute_kernel or not is_elementwise
    )
    copies = set()
    if not reads_views and op.name != "copy":
        copies = {index for index, spec in enumerate(specs) if not spec.is_row_major}
    specs = [plain(spec) if index in copies else spec for index, spec in enumerate(specs)]
    follows_inputs = is_elementwise and reads_views and not flags.force_stride_compute_contig_out
    result = out or _result_spec(inference, specs, device, follows_inputs)

    layout = "contiguous" if all(spec.is_row_major for spec in (*specs, result)) else "strided"
    dtypes = {as_dtype(spec.dtype) for spec in (*specs, result)}
    allow_strided = flags.use_stride_kernel or layout == "strided"
    kernel = dispatch.find(
        Key(op.name, device.backend, layout), dtypes, allow_strided=allow_strided
    )
    if kernel.is_custom:
        copies |= {index for index, spec in enumerate(specs) if not spec.is_plain}
        specs = [plain(spec) if index in copies else spec for index, spec in enumerate(specs)]

    call = _call_of(op, inference, specs, result)
    may_alias = tuple(
        is_elementwise and not kernel.is_custom and _walks_like(spec, call.outputs[0])
        for spec in call.inputs
    )
    program = kernel.plan(call) if result.size else None
    library = arrays[leader][1]
    allocate = recycling(library.allocator(result), library, result)
    return Plan(call, kernel, program, result, allocate, library, leader, tuple(copies), may_alias)


def fit_output(inference: Inference, out: MetaTensor) -> Inference:
    """Check `out` as NumPy does, and return the call that fills it."""
    result, space, first_dims = inference.result, inference.space, inference.first_dims
    dtype, extra = inference.dtype, out.ndim - result.ndim
    stretches = inference.reduced is None
    fits = (extra == 0 or (stretches and extra > 0)) and all(
        None in (size, wanted) or size == wanted or (stretches and size == 1)
        for size, wanted in zip(result.shape, out.shape[extra:], strict=True)
    )
    if not fits:
        raise ShapeError(f"argument 'out' has shape {out.shape}, expected {result.shape}")
    if not same_kind_or_wider(result.dtype, out.dtype):
        raise DTypeError(
            f"argument 'out' has dtype {name_of(out.dtype)}, expected {name_of(result.dtype)} "
            "or a dtype that it casts to under NumPy's 'same_kind' rule"
        )
    if stretches:
        space, first_dims = out.shape, tuple(first + extra for first in first_dims)
    if inference.widens:
        dtype = widened(dtype, out.dtype)
    return inference._replace(result=out, dtype=dtype, space=space, first_dims=first_dims)


def plain(spec: Spec) -> Spec:
    """A fresh row-major array for the same values."""
    return Spec.dense(spec.shape, as_dtype(spec.dtype), spec.device)


def _meta_of(each: Input) -> MetaTensor:
    if isinstance(each, type):
        return Number(each)
    return MetaTensor.trusted(each[0].shape, as_dtype(each[0].dtype))


def leader_of(arrays: Sequence[tuple[Spec, Library]]) -> int:
    return next((i for i, (_, library) in enumerate(arrays) if library is not host.VALUES), 0)


def common_device(
    names: Sequence[str], arrays: Sequence[tuple[Spec, Library]], out: Spec | None = None
) -> Device:
    """The one device of all arrays. Scalars go by value, and so are at home on any."""
    placed = {
        name: spec.device
        for name, (spec, library) in zip(names, arrays, strict=True)
        if spec.shape or library is not host.VALUES
    }
    first, device = next(iter(placed.items()), (names[0], CPU))
    if out is not None:
        placed["out"] = out.device
    for name, other in placed.items():
        if other != device:
            raise DeviceError(
                f"argument '{name}' is on {other}, expected {device} like '{first}'; "
                "move one of them with pk.to_device or pk.to_host"
            )
    return device


def _result_spec(
    inference: Inference, inputs: Sequence[Spec], device: Device, follows_inputs: bool
) -> Spec:
    shape, dtype = _known(inference.result.shape), inference.result.dtype
    checked_result(shape, dtype)
    order = None
    if follows_inputs and len(shape) > 1:
        pairs = zip(inputs, inference.first_dims, strict=True)
        order = memory_order(shape, [_spread(spec, first, len(shape)) for spec, first in pairs])
    return Spec.dense(shape, dtype, device, order)


def _call_of(op: Op, inference: Inference, inputs: Sequence[Spec], result: Spec) -> Call:
    space, reduced = _known(inference.space), inference.reduced
    spread = tuple(
        Spec(space, _spread(spec, first, len(space)), *spec[2:])
        for spec, first in zip(inputs, inference.first_dims, strict=True)
    )
    strides = list(_spread(result, 0, len(result.shape)))
    if reduced is not None and len(strides) < len(space):
        for dim in reduced:
            strides.insert(dim, 0)
    output = Spec(space, tuple(strides), *result[2:])
    builder = Builder([as_dtype(spec.dtype) for spec in inputs])
    value = builder.apply(op.name, inference, range(len(inputs)), [not x.shape for x in inputs])
    if as_dtype(result.dtype) != inference.dtype:
        value = builder.round(value, inference.dtype)
    return Call(op.name, spread, (output,), builder.expression([value]), reduced)


def _spread(spec: Spec, first_dim: int, rank: int) -> tuple[int, ...]:
    """An operand's strides over all dims of the loop: 0 wherever it is broadcast."""
    own = [0 if n == 1 else stride for n, stride in zip(spec.shape, spec.strides, strict=True)]
    return (*[0] * first_dim, *own, *[0] * (rank - first_dim - len(own)))


def _walks_like(spec: Spec, output: Spec) -> bool:
    return spec.strides == output.strides and spec.dtype.itemsize == output.dtype.itemsize


def _known(shape: tuple[int | None, ...]) -> tuple[int, ...]:
    """Real arrays have no unknown sizes, and neither have their results."""
    return shape  # type: ignore[return-value]
