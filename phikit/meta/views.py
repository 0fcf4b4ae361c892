"""Which elements each view op shows, and in what shape. It holds for every kind of array."""

import builtins
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from phikit.errors import ArgumentError, AxisError, BoundsError, RangeError, ShapeError
from phikit.meta.arguments import as_dim, as_integer, as_integers, check_rank
from phikit.meta.reduction import normalize_axes
from phikit.meta.tensor import (
    MAX_SIZE,
    Checked,
    MetaTensor,
    Shape,
    as_flag,
    checked_result,
)

MAX_PIECES = 1 << 16


class View(NamedTuple):
    """One result of a view op: a part of the operand, with its dims then arranged."""

    shape: Shape
    dims: tuple[int | None, ...] | None
    """For each dim, the part's dim that it is, or None for a new one along which values repeat.

    Dims that are left out have size 1. If this is None, the elements keep their row-major order.
    """
    ranges: tuple[range | None, ...] | None = None
    """What is taken of each of the operand's dims. None, there or here, takes all."""

    @property
    def repeats(self) -> bool:
        pairs = zip(self.dims or (), self.shape, strict=False)
        return any(dim is None and size != 1 for dim, size in pairs)


class Viewed(Checked):
    """A checked call of a view op."""

    views: Sequence[View]


class Span(NamedTuple):
    """A slice that can be hashed."""

    start: int | None = None
    stop: int | None = None
    step: int = 1


_WHOLE = Span()
_Entry = int | Span | None


def reshape(x: MetaTensor, shape: Any, copy_zero: Any) -> Viewed:
    sizes = list(_as_sizes(shape))
    if as_flag(copy_zero, "copy_zero"):
        if 0 in sizes[x.ndim :]:
            raise ShapeError(f"argument 'shape' is {shape}, expected 0 only for a dim of {x}")
        sizes = [x.shape[dim] if size == 0 else size for dim, size in enumerate(sizes)]
    if sizes.count(-1) > 1:
        raise ShapeError(f"argument 'shape' is {shape}, expected at most one -1")
    count, taken = _known_product(x.shape), _known_product(sizes)
    unknown, unknown_taken = x.shape.count(None), sizes.count(None)
    if -1 in sizes:
        # As many unknown sizes on both sides are taken to be the same ones, and so cancel.
        if taken and not count % taken and (unknown == unknown_taken or not count):
            sizes[sizes.index(-1)] = count // taken
        fits = taken > 0 and (unknown > 0 or count % taken == 0)
    elif bool(unknown) == bool(unknown_taken):
        fits = unknown > 0 or taken == count
    else:
        whole, part = (taken, count) if unknown else (count, taken)
        fits = whole % part == 0 if part else not whole
    if not fits:
        expected = f"a multiple of {count}" if x.size is None else x.size
        raise ShapeError(f"argument 'shape' is {shape}, expected {expected} elements for {x}")
    view = _in_shape(x, tuple([None if size == -1 else size for size in sizes]))
    return _viewed(x, view, shape=tuple(sizes), copy_zero=False)


def flatten(x: MetaTensor, start_axis: Any, stop_axis: Any) -> Viewed:
    added = 0 if x.ndim else 1
    start = as_dim(start_axis, x, "start_axis", added=added)
    stop = as_dim(stop_axis, x, "stop_axis", added=added)
    if stop < start:
        raise AxisError(
            f"argument 'stop_axis' is {stop_axis}, expected dim {start} or a later one of {x}"
        )
    merged = MetaTensor.trusted(x.shape[start : stop + 1], x.dtype).size
    view = _in_shape(x, (*x.shape[:start], merged, *x.shape[stop + 1 :]))
    return _viewed(x, view, start_axis=start, stop_axis=stop)


def squeeze(x: MetaTensor, axis: Any) -> Viewed:
    if axis is None:
        if None in x.shape:
            raise ShapeError(f"argument 'x' is {x}, expected known sizes or an 'axis'")
        axis = tuple([dim for dim, size in enumerate(x.shape) if size == 1])
    dropped = normalize_axes(axis, x)
    if any(x.shape[dim] not in (1, None) for dim in dropped):
        raise ShapeError(f"argument 'axis' is {axis}, expected dims of size 1 of {x}")
    view = _arranged(x.shape, [dim for dim in range(x.ndim) if dim not in dropped])
    return _viewed(x, view, axis=dropped)


def unsqueeze(x: MetaTensor, axis: Any) -> Viewed:
    axes = as_integers(axis, "axis")
    added, kept = _distinct_dims(axes, x, "axis", added=len(axes)), iter(range(x.ndim))
    dims = [None if dim in added else next(kept) for dim in range(x.ndim + len(added))]
    return _viewed(x, _arranged(x.shape, dims), axis=tuple(sorted(added)))


def transpose(x: MetaTensor, axes: Any) -> Viewed:
    rank = x.ndim
    given = range(rank - 1, -1, -1) if axes is None else as_integers(axes, "axes")
    order = tuple([dim + rank if dim < 0 else dim for dim in given])
    if sorted(order) != [*range(rank)]:
        raise AxisError(f"argument 'axes' is {axes}, expected each of {rank} dims once for {x}")
    return _viewed(x, _arranged(x.shape, order), axes=order)


def expand(x: MetaTensor, shape: Any) -> Viewed:
    sizes = _as_sizes(shape)
    added = max(len(sizes) - x.ndim, 0)
    if -1 in sizes[:added]:
        raise ShapeError(f"argument 'shape' is {shape}, expected -1 only for a dim of {x}")
    kept = tuple([x.shape[dim - added] if size == -1 else size for dim, size in enumerate(sizes)])
    view = _broadcast(x, kept, f"argument 'shape' is {shape}")
    return _viewed(x, view, shape=view.shape)


def expand_as(x: MetaTensor, y: MetaTensor) -> Viewed:
    return _viewed(x, _broadcast(x, y.shape, f"argument 'y' is {y}"))


def getitem(x: MetaTensor, key: Any) -> Viewed:
    is_several = isinstance(key, tuple) and type(key) is not Span
    entries = [_as_entry(entry) for entry in (key if is_several else (key,))]
    if ... not in entries:
        entries.append(...)
    given = len(entries) - entries.count(None) - 1
    if given > x.ndim or entries.count(...) > 1:
        raise BoundsError(f"index is {key}, expected at most {x.ndim} entries and one '...': {x}")
    at = entries.index(...)
    entries[at : at + 1] = [_WHOLE] * (x.ndim - given)
    view, spelled = _selected(x, entries)
    return _viewed(x, view, key=spelled)


def strided_slice(x: MetaTensor, axes: Any, starts: Any, ends: Any, strides: Any) -> Viewed:
    dims = _distinct_dims(as_integers(axes, "axes"), x, "axes")
    bounds = _as_optional_integers(starts, "starts"), _as_optional_integers(ends, "ends")
    steps = as_integers(strides, "strides", count=len(dims))
    for name, given in zip(("starts", "ends"), bounds, strict=True):
        if len(given) != len(dims):
            raise ShapeError(f"argument '{name}' is {given}, expected one for each of axes {axes}")
    if 0 in steps:
        raise RangeError(f"argument 'strides' is {strides}, expected none to be 0")
    spans = dict(zip(dims, map(Span, *bounds, steps), strict=True))
    view, spelled = _selected(x, [spans.get(dim, _WHOLE) for dim in range(x.ndim)])
    cut = {dim: span for dim, span in enumerate(spelled) if span != _WHOLE}
    starts, ends, strides = zip(*cut.values(), strict=True) if cut else ((), (), ())
    return _viewed(x, view, axes=tuple(cut), starts=starts, ends=ends, strides=strides)


def slice(x: MetaTensor, axes: Any, starts: Any, ends: Any) -> Viewed:
    strided = strided_slice(x, axes, starts, ends, 1)
    kept = {name: strided.attributes[name] for name in ("axes", "starts", "ends")}
    return _viewed(x, *strided.views, **kept)


def view_slice(x: MetaTensor, begin: Any, end: Any) -> Viewed:
    check_rank("x", x, 1)
    begin, end = as_integer(begin, "begin", least=0), as_integer(end, "end")
    if not begin <= end <= _at_most(x.shape[0]):
        raise RangeError(f"argument 'end' is {end}, expected {begin} to the length of {x}")
    view, _ = _selected(x, [Span(begin, end), *[_WHOLE] * (x.ndim - 1)])
    return _viewed(x, view._replace(shape=(end - begin, *x.shape[1:])), begin=begin, end=end)


def split(x: MetaTensor, indices_or_sections: Any, axis: Any) -> Viewed:
    dim, cuts = as_dim(axis, x), indices_or_sections
    if hasattr(cuts, "__len__") and getattr(cuts, "ndim", 1) != 0:
        cuts = as_integers(cuts, "indices_or_sections")
        _check_pieces(len(cuts) + 1)
        views = _pieces(x, dim, map(Span, (None, *cuts), (*cuts, None)))
    else:
        views = _equal_pieces(x, dim, cuts, "indices_or_sections")
        cuts = len(views)
    return _viewed(x, views, indices_or_sections=cuts, axis=dim)


def split_with_num(x: MetaTensor, num: Any, axis: Any) -> Viewed:
    dim = as_dim(axis, x)
    views = _equal_pieces(x, dim, num, "num")
    return _viewed(x, views, num=len(views), axis=dim)


def unbind(x: MetaTensor, axis: Any) -> Viewed:
    dim = as_dim(axis, x)
    size = x.shape[dim]
    if size is None:
        raise ShapeError(f"argument 'x' is {x}, expected the size of dim {dim} to be known")
    _check_pieces(size)
    return _viewed(x, _pieces(x, dim, range(size)), axis=dim)


def _viewed(x: MetaTensor, views: View | list[View], /, **attributes: Any) -> Viewed:
    listed = views if isinstance(views, list) else [views]
    results = [checked_result(view.shape, x.dtype) for view in listed]
    viewed = Viewed(results if views is listed else results[0], attributes)
    viewed.views = listed
    return viewed


def _as_optional_integers(values: Any, argument: str, least: int | None = None) -> Shape:
    if not isinstance(values, tuple | list):
        return as_integers(values, argument, least=least)
    return tuple([n if n is None else as_integer(n, argument, least=least) for n in values])


def _as_sizes(shape: Any) -> Shape:
    return _as_optional_integers(shape, "shape", least=-1)


def _at_most(size: int | None) -> int:
    return MAX_SIZE if size is None else size


def _known_product(sizes: Iterable[int | None]) -> int:
    return math.prod([size for size in sizes if size is not None and size >= 0])


def _distinct_dims(axes: Sequence[int], x: MetaTensor, argument: str, added: int = 0) -> list[int]:
    dims = [as_dim(each, x, argument, added=added) for each in axes]
    if len(set(dims)) < len(dims):
        raise AxisError(f"argument '{argument}' is {axes}, expected each dim at most once for {x}")
    return dims


def _arranged(shape: Shape, dims: Sequence[int | None]) -> View:
    return View(tuple([1 if dim is None else shape[dim] for dim in dims]), tuple(dims))


def _in_shape(x: MetaTensor, shape: Shape) -> View:
    """To add and drop dims of size 1 is not to reshape: it takes no copy, and ends no fusion."""
    kept = [dim for dim, size in enumerate(x.shape) if size != 1]
    if [x.shape[dim] for dim in kept] != [size for size in shape if size != 1]:
        return View(shape, None)
    return View(shape, tuple([None if size == 1 else kept.pop(0) for size in shape]))


def _broadcast(x: MetaTensor, shape: Shape, given: str) -> View:
    added = len(shape) - x.ndim
    pairs = list(zip(x.shape, shape[added:], strict=False))
    if added < 0 or any(own not in (1, None, size) and size is not None for own, size in pairs):
        raise ShapeError(f"{given}, expected a shape that x: {x} broadcasts to")
    sizes = [size if own in (1, None) else own for own, size in pairs]
    dims = [None if own == 1 != size else dim for dim, (own, size) in enumerate(pairs)]
    return View((*shape[:added], *sizes), (*[None] * added, *dims))


def _as_entry(entry: Any) -> Any:
    if entry is None or entry is ...:
        return entry
    if isinstance(entry, builtins.slice | Span):
        start, stop, step = _as_optional_integers((entry.start, entry.stop, entry.step), "key")
        if step == 0:
            raise RangeError(f"index is {entry}, expected a step other than 0")
        return Span(start, stop, step or 1)
    # NumPy takes a bool as a mask, and an array as a list of positions. Neither gives a view.
    is_array = getattr(entry, "ndim", 0) or "bool" in str(getattr(entry, "dtype", ""))
    if is_array or isinstance(entry, bool) or not hasattr(entry, "__index__"):
        raise ArgumentError(
            f"index is of type {type(entry).__name__}, expected integers, slices, '...' or None"
        )
    return as_integer(entry, "key")


def _selected(x: MetaTensor, entries: Iterable[_Entry]) -> tuple[View, tuple[Any, ...]]:
    """The view that an entry for each dim takes, and those entries spelled one way only."""
    ranges: list[range | None] = []
    shape: list[int | None] = []
    dims: list[int | None] = []
    spelled = []
    for entry in entries:
        dim = len(ranges)
        if entry is None:
            shape.append(1)
            dims.append(None)
        elif isinstance(entry, Span):
            entry, part = _spanned(entry, x.shape[dim])
            shape.append(x.shape[dim] if part is None else x.shape[dim] and len(part))
            dims.append(dim)
            ranges.append(part)
        else:
            size = _at_most(x.shape[dim])
            if not -size <= entry < size:
                raise BoundsError(
                    f"index {entry} is out of range for dim {dim}, which has size {size}"
                )
            ranges.append(range(entry % size, entry % size + 1))
            entry = entry if x.shape[dim] is None else entry % size
        spelled.append(entry)
    is_whole = ranges.count(None) == len(ranges)
    return View(tuple(shape), tuple(dims), None if is_whole else tuple(ranges)), tuple(spelled)


def _spanned(span: Span, size: int | None) -> tuple[Span, range | None]:
    """A span clamped to a dim, and its range, or None if that is all of the dim."""
    whole = range(_at_most(size))
    part = whole[span.start : span.stop : span.step]
    if part == whole:
        return _WHOLE, None
    if len(part) < 2:  # Any step will do, and a huge one would overflow a stride.
        part = range(part.start, part.start + 1) if part else range(0)
    if size is None:
        return span, part
    return Span(part.start, part.stop if part.stop >= 0 else None, part.step), part


def _check_pieces(count: int) -> None:
    if count > MAX_PIECES:
        raise ShapeError(f"there would be {count} results, expected at most {MAX_PIECES}")


def _pieces(x: MetaTensor, dim: int, entries: Iterable[_Entry]) -> list[View]:
    before, after = [_WHOLE] * dim, [_WHOLE] * (x.ndim - dim - 1)
    return [_selected(x, [*before, entry, *after])[0] for entry in entries]


def _equal_pieces(x: MetaTensor, dim: int, count: Any, argument: str) -> list[View]:
    count, size = as_integer(count, argument, least=1), x.shape[dim]
    _check_pieces(count)
    if size is not None and size % count:
        raise ShapeError(
            f"argument '{argument}' is {count}, expected a divisor of dim {dim} of {x}"
        )
    length = _at_most(size) // count
    cuts = [piece * length for piece in range(count + 1)]
    return _pieces(x, dim, itertools.starmap(Span, itertools.pairwise(cuts)))
