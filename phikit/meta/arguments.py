"""The checks that many meta functions share. Each names the argument that it refuses."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

from phikit.dtypes import kind_of, name_of
from phikit.errors import ArgumentError, AxisError, DTypeError, RangeError, ShapeError
from phikit.meta.tensor import MetaTensor, Number, as_axis


def as_integer(value: Any, argument: str, *, least: int | None = None) -> int:
    try:
        integer = value if type(value) is int else as_axis(value)
    except TypeError:
        raise ArgumentError(f"argument '{argument}' is {value!r}, expected an integer") from None
    if least is not None and integer < least:
        raise RangeError(f"argument '{argument}' is {integer}, expected at least {least}")
    return integer


def as_integers(
    values: Any, argument: str, *, count: int | None = None, least: int | None = None
) -> tuple[int, ...]:
    """A sequence of integers. A lone one stands for a sequence of `count`, or of one."""
    if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        values = [values] * (1 if count is None else count)
    if count is not None and len(values) != count:
        raise ShapeError(f"argument '{argument}' is {values}, expected 1 or {count} integers")
    return tuple([as_integer(each, argument, least=least) for each in values])


def as_float(value: Any, argument: str) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"argument '{argument}' is {value!r}, expected a real number")
    return float(value)


def as_choice(value: Any, argument: str, choices: Collection[Any]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        expected = ", ".join(map(repr, choices))
        raise RangeError(f"argument '{argument}' is {value!r}, expected one of {expected}")
    return value


def as_dim(axis: Any, x: MetaTensor, argument: str = "axis", *, added: int = 0) -> int:
    """One dim, counted from the front, of `x` or of a result with `added` more dims."""
    dim, rank = as_integer(axis, argument), x.ndim + added
    if not -rank <= dim < rank:
        expected = f"{-rank} to {rank - 1} for" if rank else "a dim, of which there is none in"
        raise AxisError(f"argument '{argument}' is {dim}, expected {expected} {x}")
    return dim % rank


def check_rank(name: str, x: MetaTensor, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        ranks = f"{least} to {most}" if most != least else least
        raise ShapeError(
            f"argument '{name}' is {x}, "
            f"expected {f'at least {least}' if most is None else ranks} dims"
        )


def check_integers(name: str, x: MetaTensor) -> None:
    if kind_of(x.dtype) not in "iu":
        raise DTypeError(f"argument '{name}' has dtype {name_of(x.dtype)}, expected integers")


def same_size(dims: Mapping[str, tuple[MetaTensor, int]]) -> int | None:
    """The one size that a dim of each of these arguments has. Unknown sizes agree with any."""
    sizes = {x.shape[dim] for x, dim in dims.values()} - {None}
    if len(sizes) < 2:
        return sizes.pop() if sizes else None
    known = [(name, x, dim % x.ndim) for name, (x, dim) in dims.items() if x.shape[dim] is not None]
    first, model, model_dim = known[0]
    name, x, dim = next(each for each in known if each[1].shape[each[2]] != model.shape[model_dim])
    raise ShapeError(
        f"argument '{name}' has size {x.shape[dim]} in dim {dim}, expected "
        f"{model.shape[model_dim]} to match dim {model_dim} of '{first}'\n"
        f"  {first}: {model}\n  {name}: {x}"
    )


def check_array(name: str, x: MetaTensor) -> None:
    if isinstance(x, Number):
        raise ArgumentError(f"argument '{name}' is a Python number, expected an array")
