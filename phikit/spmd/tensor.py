"""Tensors that are laid over a mesh: with no data, or with the shards of this process's devices."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from phikit import loading
from phikit.arrays.adopt import meta_of
from phikit.dispatch import by_name
from phikit.dtypes import DType, kind_of, name_of
from phikit.errors import ArgumentError, DTypeError, ShapeError, ShardingError, raised_by
from phikit.meta.manners import Convertible
from phikit.meta.tensor import MetaTensor, Shape
from phikit.spmd import buffers, collectives, events
from phikit.spmd.mesh import Mesh
from phikit.spmd.resharding import Step, route
from phikit.spmd.sharding import Block, Sharding, Spec

_KINDS_TAKEN = {"avg": ("fc", "floats"), "any": ("b", "bool"), "all": ("b", "bool")}


class ShardedTensor(MetaTensor):
    """A shape, a dtype, and how they are laid over a mesh. `pk.shard` makes these.

    The constructor checks nothing.
    """

    __slots__ = ("mesh", "sharding")

    def __init__(self, shape: Shape, dtype: DType, mesh: Mesh, sharding: Sharding) -> None:
        self._shape, self._dtype, self.mesh, self.sharding = shape, dtype, mesh, sharding

    @property
    def spec(self) -> Spec:
        """For each dim None, the mesh axis that splits it, or a tuple of several."""
        return self.sharding.spec

    @property
    def partial(self) -> dict[str, str]:
        """The reduction that is pending along each mesh axis that has one."""
        return dict(self.sharding.partial)

    @raised_by("block")
    def block(self, device: int | None = None) -> Block:
        """The slices of the whole that a device holds. By default this process's first device."""
        return self.sharding.block(self._shape, self.mesh, self.mesh.device_or_own(device))

    @raised_by("local_shape")
    def local_shape(self, device: int | None = None) -> Shape:
        """The shape of a device's shard. No shard is larger than that of device 0."""
        return self.sharding.local_shape(self._shape, self.mesh, self.mesh.device_or_own(device))

    @raised_by("reshard")
    def reshard(self, spec: Any = None, *, partial: Any = None) -> Any:
        """The same value in new memory and another sharding. Other reductions are carried out."""
        target = Sharding.parse(self.mesh, self.ndim, spec, partial)
        return self.resharded(target, "reshard", "x", may_alias=False)

    @raised_by("gather")
    def gather(self) -> Any:
        """The whole value as a new plain array, on every rank."""
        target = Sharding.replicated(self.ndim)
        steps = self.route_to(target)
        result = self._whole(steps)
        events.emit(events.Resharding("gather", "x", self, result, steps))
        return result

    def route_to(self, target: Sharding) -> tuple[Step, ...]:
        return route(self._shape, self._dtype.itemsize, self.mesh, self.sharding, target)

    def resharded(self, target: Sharding, op: str, argument: str, *, may_alias: bool = True) -> Any:
        """`reshard` for an op, which is content with views of this tensor's shards."""
        steps = self.route_to(target)
        result = self._after(steps, target, may_alias)
        events.emit(events.Resharding(op, argument, self, result, steps))
        return result

    def imagined(self, target: Sharding, op: str, argument: str) -> "ShardedTensor":
        """`resharded` for an op that computes nothing, so that no data moves."""
        result = ShardedTensor(self._shape, self._dtype, self.mesh, target)
        events.emit(events.Resharding(op, argument, self, result, self.route_to(target)))
        return result

    def common_seed(self, draw: Callable[[], int]) -> int:
        """What a random op on this tensor is seeded with. Without data, none is used up."""
        return 0

    def intercept(self, caller: Any, arguments: Sequence[Any]) -> Any:
        # Running a call takes the rules, which are written in terms of these classes.
        return loading.load("phikit.spmd.calls:intercept")(self, caller, arguments)

    def _update(self, op: Callable[..., Any], other: Any) -> Any:
        return op(self, other, out=self)

    def _after(self, steps: Sequence[Step], target: Sharding, may_alias: bool) -> Any:
        return ShardedTensor(self._shape, self._dtype, self.mesh, target)

    def _whole(self, steps: Sequence[Step]) -> Any:
        return MetaTensor.trusted(self._shape, self._dtype)

    def __repr__(self) -> str:
        partial = f", partial={self.partial}" if self.sharding.partial else ""
        return (
            f"{type(self).__name__}({self._shape}, {name_of(self._dtype)!r}, {self.mesh}, "
            f"{self.spec}{partial})"
        )

    def _repr_html_(self) -> str:
        return by_name.picture_of(self)


class ShardedArray(Convertible, ShardedTensor):
    """A sharded tensor with data. Each device's shard is an ordinary array in memory of its own.

    `pk.shard`, `pk.spmd.from_local`, `pk.spmd.from_blocks` and ops make these.

    Attributes:
        shards: One for each of `mesh.devices`: all in one process, and the rank's own on MPI.
    """

    __slots__ = ("shards",)

    _shape: tuple[int, ...]

    def __init__(
        self, shape: Shape, dtype: DType, mesh: Mesh, sharding: Sharding, shards: Sequence[Any]
    ) -> None:
        self._shape, self._dtype = shape, dtype  # type: ignore[assignment]
        self.mesh, self.sharding, self.shards = mesh, sharding, shards

    @raised_by("local")
    def local(self, device: int | None = None) -> Any:
        """A device's shard itself, not a copy. By default that of this process's first device."""
        return self.shards[self.mesh.devices.index(self.mesh.device_or_own(device, is_local=True))]

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"item: {self} has {self.size} elements, expected 1")
        return self._gathered_for("item").item()

    def common_seed(self, draw: Callable[[], int]) -> int:
        # Ranks may have been seeded apart.
        return 0 if events.is_planning.get() else self.mesh.transport.agreed(draw())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"{self!r} cannot become a NumPy array without a copy")
        whole = self._gathered_for("numpy.asarray")
        return np.asarray(whole if hasattr(whole, "__array__") else buffers.on_host(whole), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be pickled or copied so; use .gather() or .copy()")

    def _gathered_for(self, op: str) -> Any:
        with raised_by(op):
            check_allowed(self, Sharding.replicated(self.ndim), "x")
        return self.gather()

    def _run(self, steps: Sequence[Step], may_alias: bool) -> Sequence[Any]:
        shards = self.shards
        for step in steps:
            shards = collectives.run(step, self._shape, self._dtype, self.mesh, shards)
        if may_alias or any(step.kind != "slice" for step in steps):
            return shards
        return [*map(buffers.copied, shards)]

    def _after(self, steps: Sequence[Step], target: Sharding, may_alias: bool) -> Any:
        check_pending(self._dtype, target)
        if events.is_planning.get():
            return super()._after(steps, target, may_alias)
        shards = self._run(steps, may_alias)
        return ShardedArray(self._shape, self._dtype, self.mesh, target, shards)

    def _whole(self, steps: Sequence[Step]) -> Any:
        if events.is_planning.get():
            return super()._whole(steps)
        if not steps:
            return buffers.copied(self.shards[0])
        if len(self.shards) > 1 and steps[-1].kind == "all_gather":
            shards = self._run(steps[:-1], may_alias=True)
            return collectives.assemble(steps[-1], self._shape, self.mesh, shards)
        return self._run(steps, may_alias=False)[0]


@raised_by("shard")
def shard(x: Any, mesh: Mesh, spec: Any = None, *, partial: Any = None) -> Any:
    """Lay an array or a MetaTensor over a mesh. Each device gets a copy of its block.

    Args:
        x: The whole value, which on MPI must be the same on every rank.
        spec: For each dim None, the name of the mesh axis that splits it, or a tuple of names,
            outermost first. By default no dim is split.
        partial: Reductions that are to be pending, as in `{"mp": "sum"}`. The value stays `x`.
    """
    if not isinstance(x, MetaTensor):
        x = buffers.sliceable(x, "x")
    target = Sharding.parse(mesh, len(x.shape), spec, partial)
    if isinstance(x, MetaTensor) and not isinstance(x, ShardedTensor):
        if type(x) is not MetaTensor:
            raise ArgumentError(f"argument 'x' is {x!r}, expected an array or a MetaTensor")
        return ShardedTensor(x.shape, x.dtype, mesh, target)
    return on_mesh(x, mesh, "x").resharded(target, "shard", "x", may_alias=False)


def on_mesh(x: Any, mesh: Mesh, argument: str) -> Any:
    """A sharded tensor as it is. Of a plain array all devices hold a view."""
    if isinstance(x, ShardedTensor):
        if x.mesh != mesh:
            raise ShardingError(f"argument '{argument}' is on {x.mesh}, expected {mesh}")
        return x
    meta = meta_of(x, argument)
    layout = meta.shape, meta.dtype, mesh, Sharding.replicated(meta.ndim)
    if isinstance(x, MetaTensor) or events.is_planning.get():
        return ShardedTensor(*layout)
    return ShardedArray(*layout, [buffers.sliceable(x, argument)] * len(mesh.devices_with_data))


def listing(tensors: Sequence[Any]) -> str:
    """As in "float32[8, 6](dp, _), None"."""
    return ", ".join("None" if x is None else f"{x}{x.sharding}" for x in tensors)


def check_pending(dtype: DType, sharding: Sharding) -> None:
    for axis, kind in sharding.partial:
        letters, expected = _KINDS_TAKEN.get(kind, ("biufc", ""))
        if kind_of(dtype) not in letters:
            raise DTypeError(
                f"the dtype is {name_of(dtype)}, expected {expected} for {kind!r} along {axis!r}"
            )


def check_allowed(x: ShardedTensor, target: Sharding, argument: str) -> None:
    """Refuse, in strict mode, a resharding that the user did not ask for."""
    if events.is_strict.get() and (needed := [step for step in x.route_to(target) if step.bytes]):
        listed = " and ".join(f"{step.kind} along {', '.join(step.axes)}" for step in needed)
        raise ShardingError(
            f"argument '{argument}' is {x} {x.sharding} and is needed as {target}, which takes "
            f"{listed}; expected no communication in strict mode, so reshard it first"
        )
