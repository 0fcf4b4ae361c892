"""Each op in PyTorch, so that any graph can be differentiated, and run with nothing to compile.

A twin has the signature of the op's kernel less `xp`. Every module here adds its own.
"""

import importlib
import pkgutil

TWINS = {}


def twin(function, *ops):
    """Decorates a function that is named as its op, or else registers it for these `ops`."""
    TWINS.update(dict.fromkeys(ops or [function.__name__], function))
    return function


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
