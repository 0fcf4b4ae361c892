"""Shapes and dtypes of convolutions over any number of spatial dims."""

from collections.abc import Sequence
from typing import Any

from phikit.errors import RangeError, ShapeError
from phikit.meta.arguments import as_choice, as_integer, as_integers, check_rank, same_size
from phikit.meta.linalg import promoted
from phikit.meta.tensor import Checked, MetaTensor, Shape

Pairs = tuple[tuple[int, ...], ...]
_FORMATS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def conv2d(
    input: MetaTensor,
    weight: MetaTensor,
    bias: MetaTensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    data_format: Any,
) -> Checked:
    layer = _Layer(2, input, weight, bias, data_format)
    return _convolution(layer, stride, padding, dilation, groups)


def conv3d(
    input: MetaTensor,
    weight: MetaTensor,
    bias: MetaTensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    data_format: Any,
) -> Checked:
    layer = _Layer(3, input, weight, bias, data_format)
    return _convolution(layer, stride, padding, dilation, groups)


def depthwise_conv2d(
    input: MetaTensor,
    weight: MetaTensor,
    bias: MetaTensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    data_format: Any,
) -> Checked:
    layer = _Layer(2, input, weight, bias, data_format)
    if weight.shape[1] not in (1, None):
        raise ShapeError(f"argument 'weight' is {weight}, expected size 1 in dim 1")
    _check_split(weight, layer.channels)
    sizes, attributes = _windows(layer, stride, padding, dilation)
    return layer.checked(weight.shape[0], sizes, attributes)


def conv2d_transpose(
    input: MetaTensor,
    weight: MetaTensor,
    bias: MetaTensor | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: Any,
    dilation: Any,
    data_format: Any,
) -> Checked:
    layer = _Layer(2, input, weight, bias, data_format)
    stride, dilation = layer.steps(stride, "stride"), layer.steps(dilation, "dilation")
    padding, groups = _as_pairs(padding, layer.rank), layer.as_groups(groups)
    extra = as_integers(output_padding, "output_padding", count=layer.rank, least=0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise RangeError(
            f"argument 'output_padding' is {extra}, "
            f"expected less than the stride {stride} or the dilation {dilation}"
        )
    same_size({"input": (input, layer.channel_dim), "weight": (weight, 0)})
    _check_split(weight, groups)
    sizes = [
        None if size is None or reach is None else spread_size(size, reach, step, cut, more)
        for size, reach, step, cut, more in zip(
            layer.sizes, layer.reaches(dilation), stride, padding, extra, strict=True
        )
    ]
    if 0 in layer.sizes or any(size is not None and size < 1 for size in sizes):
        raise ShapeError(
            f"argument 'input' is {input}, expected pixels, and enough for a result after "
            f"a padding of {padding} is cut off"
        )
    filters = None if weight.shape[1] is None else weight.shape[1] * groups
    attributes = {"stride": stride, "padding": padding, "output_padding": extra}
    return layer.checked(filters, sizes, {**attributes, "groups": groups, "dilation": dilation})


def reach_of(taps: int, dilation: int) -> int:
    """How many elements a window spans."""
    return (taps - 1) * dilation + 1


def window_count(size: int, reach: int, stride: int, padding: Sequence[int]) -> int:
    return (size + sum(padding) - reach) // stride + 1


def spread_size(size: int, reach: int, stride: int, padding: Sequence[int], extra: int) -> int:
    """The inverse of `window_count`."""
    return (size - 1) * stride + reach - sum(padding) + extra


def same_padding(size: int, reach: int, stride: int) -> tuple[int, int]:
    """What gives ceil(size / stride) windows. An odd element goes at the end."""
    needed = max(reach - (size - 1) % stride - 1, 0)
    return needed // 2, needed - needed // 2


class _Layer:
    """The operands of a convolution, and what every kind checks of them."""

    def __init__(
        self, rank: int, input: MetaTensor, weight: MetaTensor, bias: Any, data_format: Any
    ) -> None:
        check_rank("input", input, rank + 2, rank + 2)
        check_rank("weight", weight, rank + 2, rank + 2)
        if 0 in weight.shape[2:]:
            raise ShapeError(f"argument 'weight' is {weight}, expected at least one tap")
        self.rank, self.input, self.weight, self.bias = rank, input, weight, bias
        self.data_format = as_choice(data_format, "data_format", _FORMATS[rank])
        self.channel_dim = self.data_format.index("C")
        self.channels = input.shape[self.channel_dim]
        self.sizes = input.shape[2:] if self.channel_dim == 1 else input.shape[1:-1]

    def steps(self, value: Any, argument: str) -> tuple[int, ...]:
        return as_integers(value, argument, count=self.rank, least=1)

    def as_groups(self, groups: Any) -> int:
        # An empty shard of a layer that is split by groups has none.
        return as_integer(groups, "groups", least=0 if self.channels == 0 else 1)

    def reaches(self, dilation: Sequence[int]) -> Shape:
        pairs = zip(self.weight.shape[2:], dilation, strict=True)
        return tuple(None if taps is None else reach_of(taps, step) for taps, step in pairs)

    def checked(
        self, filters: int | None, sizes: Sequence[int | None], attributes: dict[str, Any]
    ) -> Checked:
        if self.bias is not None:
            check_rank("bias", self.bias, 1, 1)
            if filters is not None and self.bias.shape[0] not in (filters, None):
                raise ShapeError(
                    f"argument 'bias' is {self.bias}, expected a value for each of the "
                    f"{filters} filters of weight: {self.weight}"
                )
        shape = [self.input.shape[0], *sizes]
        shape.insert(self.channel_dim, filters)
        operands = {"input": self.input, "weight": self.weight, "bias": self.bias}
        dtype, casts = promoted(operands, "iufc")
        attributes = {**attributes, "data_format": self.data_format}
        return Checked(MetaTensor.trusted(tuple(shape), dtype), attributes, casts)


def _convolution(layer: _Layer, stride: Any, padding: Any, dilation: Any, groups: Any) -> Checked:
    groups, (filters, seen, *_) = layer.as_groups(groups), layer.weight.shape
    if seen is not None and layer.channels not in (seen * groups, None):
        raise ShapeError(
            f"argument 'input' has {layer.channels} channels, expected {seen * groups}: dim 1 of "
            f"'weight' times {groups} groups\n  input: {layer.input}\n  weight: {layer.weight}"
        )
    _check_split(layer.weight, groups)
    sizes, attributes = _windows(layer, stride, padding, dilation)
    return layer.checked(filters, sizes, {**attributes, "groups": groups})


def _check_split(weight: MetaTensor, groups: int | None) -> None:
    size = weight.shape[0]
    if size and groups is not None and (not groups or size % groups):
        raise ShapeError(
            f"argument 'weight' is {weight}, expected a multiple of {groups} groups in dim 0"
        )


def _windows(
    layer: _Layer, stride: Any, padding: Any, dilation: Any
) -> tuple[list[int | None], dict[str, Any]]:
    """How many windows there are along each dim, and the attributes that place them."""
    stride, dilation = layer.steps(stride, "stride"), layer.steps(dilation, "dilation")
    if isinstance(padding, str):
        is_same = as_choice(padding.lower(), "padding", ("valid", "same")) == "same"
        padding = "same" if is_same else _as_pairs(0, layer.rank)
    else:
        padding = _as_pairs(padding, layer.rank)
    counts: list[int | None] = []
    for dim, (size, reach) in enumerate(zip(layer.sizes, layer.reaches(dilation), strict=True)):
        if size is None or reach is None:
            counts.append(None)
            continue
        pair = same_padding(size, reach, stride[dim]) if padding == "same" else padding[dim]
        if size + sum(pair) < reach:
            raise ShapeError(
                f"argument 'input' has size {size + sum(pair)} in spatial dim {dim} once padded, "
                f"expected at least the {reach} that a filter spans\n"
                f"  input: {layer.input}\n  weight: {layer.weight}"
            )
        counts.append(window_count(size, reach, stride[dim], pair))
    return counts, {"stride": stride, "padding": padding, "dilation": dilation}


def _as_pairs(padding: Any, rank: int) -> Pairs:
    """(before, after) for each spatial dim. Paddle also writes those pairs in one flat list."""
    if not isinstance(padding, list | tuple) or len(padding) not in (rank, 2 * rank):
        padding = as_integers(padding, "padding", count=rank, least=0)
    elif len(padding) == 2 * rank:
        padding = list(zip(padding[::2], padding[1::2], strict=True))
    return tuple(as_integers(each, "padding", count=2, least=0) for each in padding)
