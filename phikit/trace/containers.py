"""Finds the arrays in what a traced function takes and returns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit.dtypes import NUMBERS
from phikit.errors import TraceError
from phikit.meta import MetaTensor
from phikit.meta.manners import Convertible
from phikit.trace.numbers import TracedNumber

MAX_RESULTS = 128
_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__")
_NEVER_ARRAYS = (type, str, np.bool_)

Rebuild = Callable[[Sequence[Any]], Any]


def is_array(thing: Any) -> bool:
    if type(thing) in (*NUMBERS, TracedNumber) or isinstance(thing, _NEVER_ARRAYS):
        return False
    return isinstance(thing, MetaTensor) or any(hasattr(thing, name) for name in _ARRAY_PROTOCOLS)


def with_arrays_as(stand_in: Callable[[Any], Any], thing: Any) -> Any:
    """A copy of nested tuples, lists and dicts, with a stand-in for each array in them."""
    if type(thing) is dict:
        return {key: with_arrays_as(stand_in, value) for key, value in thing.items()}
    if type(thing) in (tuple, list):
        return type(thing)(with_arrays_as(stand_in, each) for each in thing)
    return stand_in(thing) if is_array(thing) and not isinstance(thing, np.generic) else thing


def frozen(attribute: Any) -> Any:
    """A key that keeps apart 1, 1.0 and True, and that no later change to a list can alter."""
    kind = type(attribute)
    if attribute is None or kind is int or kind is str:
        return attribute
    if kind is bool or (kind is float and attribute and attribute == attribute):
        return kind, attribute
    if kind is slice:
        attribute = attribute.start, attribute.stop, attribute.step
    if isinstance(attribute, (tuple, list)):
        for each in attribute:
            if type(each) is not int and each is not None:
                return kind, tuple(map(frozen, attribute))
        return kind, tuple(attribute)
    if isinstance(attribute, (str, type, np.dtype, np.integer)) or callable(attribute):
        return kind, attribute
    if hasattr(kind, "tolist"):  # An array's repr leaves out digits and elements.
        return kind, attribute.shape, attribute.dtype, frozen(attribute.tolist())
    if isinstance(attribute, Convertible):  # Its value is on other devices, and may change.
        return object()
    if issubclass(kind, MetaTensor | TracedNumber) or kind in NUMBERS or not _hashes(attribute):
        return kind, repr(attribute)
    return kind, repr(attribute), attribute


def _hashes(thing: Any) -> bool:
    try:
        hash(thing)
    except TypeError:
        return False
    return True


def taken_apart(returned: Any) -> tuple[list[Any], Rebuild | None]:
    """A function's results, and what puts others in their place, if they came in a container."""
    results, rebuild = [returned], None
    if isinstance(returned, dict):
        results, rebuild = list(returned.values()), _dict_with(list(returned))
    elif isinstance(returned, tuple | list):
        results, rebuild = list(returned), getattr(type(returned), "_make", type(returned))
    are_values = all(is_array(each) or isinstance(each, (*NUMBERS, np.bool_)) for each in results)
    if not (are_values and 0 < len(results) <= MAX_RESULTS):
        raise TraceError(
            f"the function returned {returned!r}, expected an array, or a tuple, list or dict of "
            f"1 to {MAX_RESULTS} arrays"
        )
    return results, rebuild


def _dict_with(keys: Sequence[Any]) -> Rebuild:
    return lambda values: dict(zip(keys, values, strict=True))
