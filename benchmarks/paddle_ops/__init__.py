"""Paddle's ops in terms of phikit's, for `paddle_rules.py`. Every module here adds its own."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

TRANSLATIONS = {}


class Translation(NamedTuple):
    function: Callable
    values: Callable | None
    wrt: str | None


def translates(*ops, values=None, wrt=None):
    """Decorates a function from Paddle's inputs and attributes to Paddle's outputs.

    It may be any code that phikit can trace. It gets the attributes that it names, and as `op`
    the op's name. None stands for an output that phikit has no need of.

    Args:
        values: From a NumPy generator and the same arguments to a dict with arrays for some of the
            inputs, by parameter. The others get normal float64 values.
        wrt: The parameters whose gradients Paddle's grad op gives. By default all floats.
    """

    def add(function):
        TRANSLATIONS.update(dict.fromkeys(ops, Translation(function, values, wrt)))
        return function

    return add


def taken_by(function, attributes):
    """Those of the attributes that a function takes."""
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return {name: x for name, x in attributes.items() if name != "op" or name in parameters}
    return {name: x for name, x in attributes.items() if name in parameters}


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
