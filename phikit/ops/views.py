"""Ops that give another view of the same elements."""

from typing import Any

from phikit.meta import views
from phikit.ops.registry import public
from phikit.ops.view_call import ViewCaller

__all__ = [
    "expand",
    "expand_as",
    "flatten",
    "getitem",
    "reshape",
    "slice",
    "split",
    "split_with_num",
    "squeeze",
    "strided_slice",
    "transpose",
    "unbind",
    "unsqueeze",
    "view_slice",
]

_reshape = ViewCaller(views.reshape)
_flatten = ViewCaller(views.flatten)
_squeeze = ViewCaller(views.squeeze)
_unsqueeze = ViewCaller(views.unsqueeze)
_transpose = ViewCaller(views.transpose)
_expand = ViewCaller(views.expand)
_expand_as = ViewCaller(views.expand_as, "y")
_getitem = ViewCaller(views.getitem, takes_slices=True)
_slice = ViewCaller(views.slice)
_strided_slice = ViewCaller(views.strided_slice)
_view_slice = ViewCaller(views.view_slice)
_split = ViewCaller(views.split)
_split_with_num = ViewCaller(views.split_with_num)
_unbind = ViewCaller(views.unbind)


@public
def reshape(x: Any, shape: Any, *, copy_zero: bool = False) -> Any:
    """The same elements, in row-major order, in another shape. A copy if no view can show that.

    Args:
        shape: One size may be -1, to be inferred. None is one of a MetaTensor's unknown sizes.
        copy_zero: Whether 0 stands for the size that `x` has in that dim, as in Paddle.
    """
    return _reshape.run(x, shape, copy_zero)


@public
def flatten(x: Any, start_axis: int = 0, stop_axis: int = -1) -> Any:
    """`reshape` with the dims from `start_axis` to `stop_axis`, both included, merged into one."""
    return _flatten.run(x, start_axis, stop_axis)


@public
def squeeze(x: Any, axis: Any = None) -> Any:
    """A view without the dims in `axis`, which must have size 1, or without all such dims."""
    return _squeeze.run(x, axis)


@public
def unsqueeze(x: Any, axis: Any) -> Any:
    """A view with new dims of size 1. `axis` says where the result has them."""
    return _unsqueeze.run(x, axis)


@public
def transpose(x: Any, axes: Any = None) -> Any:
    """A view with its dims in the order of `axes`, or reversed."""
    return _transpose.run(x, axes)


@public
def expand(x: Any, shape: Any) -> Any:
    """A view broadcast to `shape`, in which -1 keeps a size. It is not to be written."""
    return _expand.run(x, shape)


@public
def expand_as(x: Any, y: Any) -> Any:
    """`expand` to the shape of `y`."""
    return _expand_as.run(x, y)


@public
def getitem(x: Any, key: Any) -> Any:
    """The view `x[key]`, by integers, slices, `...` and None."""
    return _getitem.run(x, key)


@public
def slice(x: Any, axes: Any, starts: Any, ends: Any) -> Any:
    """A view of `start:end` in each of `axes`. Bounds are read as Python reads them."""
    return _slice.run(x, axes, starts, ends)


@public
def strided_slice(x: Any, axes: Any, starts: Any, ends: Any, strides: Any) -> Any:
    """A view of `start:end:stride` in each of `axes`. A tensor is copied to step backward."""
    return _strided_slice.run(x, axes, starts, ends, strides)


@public
def view_slice(x: Any, begin: int, end: int) -> Any:
    """The view `x[begin:end]`, whose bounds must lie within dim 0."""
    return _view_slice.run(x, begin, end)


@public
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Views of so many equal pieces along `axis`, or of the pieces between these indices."""
    return _split.run(x, indices_or_sections, axis)


@public
def split_with_num(x: Any, num: int, axis: int = 0) -> list[Any]:
    """Views of `num` equal pieces along `axis`."""
    return _split_with_num.run(x, num, axis)


@public
def unbind(x: Any, axis: int = 0) -> list[Any]:
    """A view for each position along `axis`, without that dim."""
    return _unbind.run(x, axis)
