"""Runs the ops that make an array: on a device, as a shape alone, inside a trace, or in part."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.arrays.device_array import DeviceArray
from phikit.arrays.driver import driver_for
from phikit.arrays.operand import CPU, Device, Spec
from phikit.caches import Cache
from phikit.dtypes import UINT8, DType
from phikit.errors import ArgumentError, DeviceError, PhikitError, ShapeError, raised_by
from phikit.meta import Checked, MetaTensor
from phikit.meta.creation import as_block
from phikit.meta.tensor import Shape, checked_result
from phikit.ops.fuse import fused_op
from phikit.ops.grid import Grid
from phikit.ops.replaying import observer
from phikit.ops.seeds import next_seed, traced_seed
from phikit.trace.containers import frozen
from phikit.trace.recorder import Recorder
from phikit.trace.scope import current_recorder

META = Device("meta")

Attributes = Mapping[str, Any]
Recipe = tuple[Any, ...]
"""A function of a `Grid` and of numbers that gives the values, and then those numbers."""
Allocate = Callable[[Device, MetaTensor], Callable[[], Any] | None]
"""Gives a function that makes the array without any kernel, if there is one for the device."""

_DEVICES = {"cpu": CPU, "meta": META, "cuda": Device("cuda")}
_ON_HOST = np.empty(0, UINT8)


def as_device(device: Any) -> Device:
    """From a name such as "cuda:1", or from phikit's or PyTorch's object for one."""
    name = "cpu" if device is None else str(device)
    if name in _DEVICES:
        return _DEVICES[name]
    if not re.fullmatch(r"cuda:[0-9]{1,4}", name):
        raise DeviceError(
            f"argument 'device' is {device!r}, expected 'cpu', 'cuda', 'cuda:<number>' or 'meta'"
        )
    return Device("cuda", int(name[5:]))


def _anchor_on(device: Device) -> Any:
    """An empty array. As an operand that is never read, it says where a result belongs."""
    if device == CPU:
        return _ON_HOST
    driver_for(device.ordinal)
    return _on_gpu(device)


@functools.cache
def _on_gpu(device: Device) -> DeviceArray:
    return DeviceArray(Spec((0,), (1,), UINT8, device), 0, None)


def _traced(
    recorder: Recorder,
    shape: Shape,
    dtype: DType,
    whole: Shape,
    offsets: tuple[int, ...] | None,
    formula: Callable[..., Any],
    *numbers: Any,
) -> Any:
    values = formula(Grid(recorder, MetaTensor.trusted(shape, dtype), whole, offsets), *numbers)
    return values if values.dtype == dtype else values.astype(dtype)


class Maker:
    """`make(device, block, *arguments)` is the call of one op, which is a fused kernel.

    `infer` checks the arguments, and `recipe(result, **attributes)` says how to compute it.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., Checked],
        recipe: Callable[..., Recipe],
        allocate: Allocate | None = None,
    ) -> None:
        self.name, self.infer, self.recipe, self.allocate = name, infer, recipe, allocate
        self._fused = fused_op(name, lambda anchor, *rest: _traced(anchor.recorder, *rest))
        self._known: Cache[Any, Callable[[], Any]] = Cache()
        dispatch.on_change.append(self._known.clear)

    def make(self, device: Any, *arguments: Any) -> Any:
        key, is_layout = None, device is not None and hasattr(device, "maker")
        if not (current_recorder.get() or observer.get()):
            key = device.key if is_layout else frozen(device), *map(frozen, arguments)
        if run := self._known.get(key):
            return run()
        block, *given = arguments
        with raised_by(self.name):
            whole, attributes, _ = self.infer(*given)
            run = (self._laid_out if is_layout else self._plan)(whole, attributes, block, device)
            if key:
                self._known[key] = run
            return run()

    def _laid_out(
        self, whole: MetaTensor, attributes: Attributes, block: Any, layout: Any
    ) -> Callable[[], Any]:
        """A `spmd.Layout` asks for one block for each of its devices. They share a seed."""
        if block is not None:
            raise ArgumentError(f"argument 'block' is given for {layout}, expected one device")
        if attributes.get("seed", 0) is not None:
            return layout.maker(self.name, whole, functools.partial(self._plan, whole, attributes))

        def with_next_seed() -> Any:
            recorder = current_recorder.get()
            seed = traced_seed(recorder) if recorder else layout.common_seed(next_seed)
            return self._laid_out(whole, {**attributes, "seed": seed}, None, layout)()

        return with_next_seed

    def _plan(
        self, whole: MetaTensor, attributes: Attributes, block: Any, device: Any
    ) -> Callable[[], Any]:
        where, recorder = as_device(device), current_recorder.get()
        offsets, result = (None, whole) if block is None else as_block(block, whole)
        is_known = None not in result.shape
        if where is META or (device is None and not is_known):
            # No kernel will ever be made of such a trace, so any values will do.
            return lambda: Grid(recorder, result).filled(0) if recorder else result
        if not is_known:
            raise ShapeError(f"the result would be {whole}, expected known sizes on {where}")
        place = result.shape, result.dtype, whole.shape, offsets
        if recorder:
            if device is not None:
                recorder.tracer_for(_anchor_on(where))
            return functools.partial(_traced, recorder, *place, *self.recipe(whole, **attributes))
        checked_result(result.shape, result.dtype)
        if self.allocate and not observer.get() and (run := self.allocate(where, result)):
            return run
        fused, arguments = (
            self._fused,
            (_anchor_on(where), *place, *self.recipe(whole, **attributes)),
        )
        if where == CPU and not result.shape and not observer.get():
            return lambda: np.asarray(fused.run(*arguments))  # As in NumPy, it is no scalar.
        return lambda: fused.run(*arguments)


class Drawer:
    """`run(*operands, *attributes)` is the call of a random op on arrays, which is a fused kernel.

    `infer` checks the arguments, and `formula(grid, *operands, **attributes)` gives the results.
    """

    def __init__(
        self, name: str, infer: Callable[..., Checked], formula: Callable[..., Any], count: int = 1
    ) -> None:
        def traced(*arguments: Any) -> Any:
            checked = infer(*arguments)
            attributes = dict(checked.attributes)
            place = attributes.pop("global_shape"), attributes.pop("offsets")
            grid = Grid(arguments[0].recorder, checked.listed[0], *place)
            return formula(grid, *arguments[:count], **attributes)

        self.name, self.infer, self.count = name, infer, count
        self._fused = fused_op(name, traced, count)

    def run(self, *arguments: Any) -> Any:
        if type(arguments[0]) is MetaTensor is type(arguments[self.count - 1]):
            if not observer.get():
                return self._inferred(arguments)
        elif recorder := current_recorder.get():
            # On an array that is not traced, the values would be drawn once and for all.
            arguments = recorder.tracer_for(arguments[0], "x"), *arguments[1:]
        return self._fused.run(*arguments)

    def _inferred(self, arguments: tuple[Any, ...]) -> Any:
        try:
            return self.infer(*arguments).results
        except PhikitError as error:
            error.op = self.name
            raise
