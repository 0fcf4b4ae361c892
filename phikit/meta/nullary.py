"""`infer`, and those of PHI's nullary shape functions that have no array to make."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from phikit import dispatch
from phikit.dtypes import DType, as_dtype
from phikit.errors import ArgumentError, RangeError, ShapeError, raised_by
from phikit.meta import creation
from phikit.meta.arguments import as_choice, as_integer, as_integers
from phikit.meta.tensor import MetaTensor, as_flag, checked_result

LAYOUTS = ("NCHW", "NHWC", "NCDHW", "NDHWC", "ALL_LAYOUT", "STRIDED")


class Unshaped(NamedTuple):
    """A result of which not even the rank is known before it exists. Its dtype may be."""

    dtype: DType | None = None

    @property
    def shape(self) -> None:
        return None


def comm_init_all(devices: Any = (), ring_id: int = 0) -> None:
    as_integers(devices, "devices", least=0)
    as_integer(ring_id, "ring_id", least=0)


def create(shape: Any, dtype: Any = "float64") -> MetaTensor:
    return creation.create(shape, dtype).results


def create_base(shape: Any, dtype: Any = "float64", layout: str = "NCHW") -> MetaTensor:
    as_choice(layout, "layout", LAYOUTS)
    return create(shape, dtype)


def create_vec_shape(shape: Any, dtype: Any = "int64") -> MetaTensor:
    return create(len(as_integers(shape, "shape")), dtype)


def create_array(dtype: Any) -> Unshaped:
    return Unshaped(as_dtype(dtype))


def data(name: str, shape: Any, dtype: Any = "float64") -> MetaTensor:
    """As in Paddle, a size of -1 is unknown."""
    if not isinstance(name, str):
        raise ArgumentError(f"argument 'name' is {name!r}, expected a string")
    if isinstance(shape, tuple | list):
        shape = [None if hasattr(n, "__index__") and n == -1 else n for n in shape]
    return create(shape, dtype)


def p_recv(
    peer: int, dtype: Any, out_shape: Any = (), dynamic_shape: bool = False
) -> MetaTensor | Unshaped:
    as_integer(peer, "peer", least=0)
    if as_flag(dynamic_shape, "dynamic_shape"):
        return Unshaped(as_dtype(dtype))
    return _message(out_shape, dtype)


def _message(out_shape: Any, dtype: Any) -> MetaTensor:
    shape = creation.as_shape(out_shape, "out_shape")
    if not shape or not all(shape):
        raise ShapeError(
            f"argument 'out_shape' is {shape}, expected one or more sizes, each at least 1"
        )
    return checked_result(shape, as_dtype(dtype))


def p_recv_array(peer: int, dtype: Any, out_shape: Any) -> Unshaped:
    return Unshaped(p_recv(peer, dtype, out_shape).dtype)


def recv_v2(
    peer: int, dtype: Any, out_shape: Any = (), dynamic_shape: bool = False, ring_id: int = 0
) -> MetaTensor | Unshaped:
    as_integer(ring_id, "ring_id", least=0)
    return p_recv(peer, dtype, out_shape, dynamic_shape)


def partial_recv(peer: int, dtype: Any, out_shape: Any, num: int = 1, id: int = 0) -> MetaTensor:
    """The whole array, of which part `id` of `num` equal ones is received."""
    as_integer(peer, "peer", least=0)
    result, num = _message(out_shape, dtype), as_integer(num, "num", least=1)
    if not 0 <= as_integer(id, "id") < num:
        raise RangeError(f"argument 'id' is {id}, expected 0 to {num - 1}")
    if (result.size or 0) % num:
        raise ShapeError(
            f"argument 'num' is {num}, expected a divisor of the {result.size} elements of {result}"
        )
    return result


def load(filename: Any = None) -> Unshaped:
    """Only the file can tell. `pk.load(filename, device="meta")` asks it."""
    return Unshaped()


_SHAPE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(comm_init_all, create, create_array, create_base, create_vec_shape, data, load),
        *(p_recv, p_recv_array, partial_recv, recv_v2),
    )
}


def infer(op: str, /, *arguments: Any, **options: Any) -> Any:
    """What the op of this name would return, as MetaTensors. It touches no data, file or seed.

    An op that has a public function takes that function's arguments, with MetaTensors for arrays.
    """
    function = isinstance(op, str) and (_SHAPE_FUNCTIONS.get(op) or dispatch.functions.get(op))
    if not function:
        raise ArgumentError(
            f"infer: argument 'op' is {op!r}, expected the name of one of phikit's ops, or one of "
            + ", ".join(_SHAPE_FUNCTIONS)
        )
    if "device" in (getattr(function, "__kwdefaults__", None) or ()):
        options["device"] = "meta"
    with raised_by(op):
        try:
            return function(*arguments, **options)
        except TypeError:
            _check_signature(function, arguments, options)
            raise


def _check_signature(function: Callable[..., Any], arguments: Any, options: Any) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        raise ArgumentError(f"{error}; it takes {', '.join(signature.parameters)}") from None
