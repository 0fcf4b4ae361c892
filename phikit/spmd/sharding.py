"""How a tensor is laid over a mesh: which axes split each dim, and what is still to be reduced."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from phikit.errors import ArgumentError, ShardingError
from phikit.meta.tensor import Shape
from phikit.spmd.mesh import Mesh

REDUCTIONS = ("sum", "avg", "prod", "max", "min", "any", "all")
"""Pending reductions of different kinds apply in this order. "avg" is Paddle's."""

Axes = tuple[str, ...]
Spec = tuple[str | Axes | None, ...]
Pending = Mapping[str, str] | Iterable[tuple[str, str]]
Block = tuple[slice, ...]


class _Fields(NamedTuple):
    dims: tuple[Axes, ...]
    partial: tuple[tuple[str, str], ...]


class Sharding(_Fields):
    """`dims` has the mesh axes that split each dim, outermost first.

    `partial` has the pairs (axis, reduction) along which devices hold parts of the value, sorted
    by axis. Along any other axis devices hold copies. Only `parse` checks its arguments.
    """

    __slots__ = ()

    def __new__(cls, dims: Iterable[Axes], partial: Pending = ()) -> "Sharding":
        pairs = tuple(sorted(dict(partial).items())) if partial else ()
        return tuple.__new__(cls, (tuple(dims), pairs))

    @classmethod
    def replicated(cls, ndim: int) -> "Sharding":
        return cls(((),) * ndim)

    @classmethod
    def parse(cls, mesh: Mesh, ndim: int, spec: Any, partial: Any = None) -> "Sharding":
        """The sharding that a user's `spec` and `partial` mean. A spec of None splits nothing."""
        check_mesh(mesh)
        if isinstance(spec, Sharding):
            spec, partial = spec.dims, dict(spec.partial) if partial is None else partial
        dims = _parse_dims(spec, ndim)
        pending = _parse_partial(partial)
        seen: dict[str, str] = {}
        uses = [(axis, f"dim {dim} of 'spec'") for dim, axes in enumerate(dims) for axis in axes]
        for axis, use in (*uses, *((axis, "'partial'") for axis in pending)):
            if axis not in mesh.axes:
                raise ShardingError(f"{use} names the axis {axis!r}, expected one of {mesh}")
            if axis in seen:
                raise ShardingError(
                    f"the axis {axis!r} is used twice, in {seen[axis]} and in {use}, "
                    "expected each mesh axis at most once"
                )
            seen[axis] = use
        return cls(dims, pending)

    @property
    def spec(self) -> Spec:
        """`dims` as users write them: None, a name, or a tuple of several."""
        return tuple([axes if len(axes) > 1 else axes[0] if axes else None for axes in self.dims])

    @property
    def split_axes(self) -> Axes:
        return sum(self.dims, ())

    def block(self, shape: Sequence[Any], mesh: Mesh, device: int) -> Block:
        """The index of what a device holds. That of a dim of unknown size is `slice(None)`."""
        at = mesh.coordinates(device)
        return tuple(
            slice(None) if size is None else slice(*bounds(size, axes, mesh, at))
            for size, axes in zip(shape, self.dims, strict=True)
        )

    def local_shape(self, shape: Shape, mesh: Mesh, device: int = 0) -> Shape:
        """The shape of what a device holds. No device holds more than device 0."""
        return shape_of(self.block(shape, mesh, device))

    def __str__(self) -> str:
        dims = ", ".join("*".join(axes) or "_" for axes in self.dims)
        return f"({dims})" + "".join(f" {kind}({axis})" for axis, kind in self.partial)

    def __repr__(self) -> str:
        return f"Sharding({self.dims}{f', {dict(self.partial)}' if self.partial else ''})"


def check_mesh(mesh: Any) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise ArgumentError(f"argument 'mesh' is {mesh!r}, expected a pk.Mesh")
    return mesh


def shape_of(block: Block) -> tuple[Any, ...]:
    return tuple([None if each.stop is None else each.stop - each.start for each in block])


def bounds(size: int, axes: Axes, mesh: Mesh, at: Mapping[str, int]) -> tuple[int, int]:
    """Where a device's share of a dim starts and stops.

    Each axis in turn cuts pieces of `ceil(length / count)`, so the last are short or empty.
    """
    start, stop = 0, size
    for axis in axes:
        piece = -((start - stop) // mesh.axes[axis])
        start = min(start + at[axis] * piece, stop)
        stop = min(start + piece, stop)
    return start, stop


def _parse_dims(spec: Any, ndim: int) -> list[Axes]:
    if spec is None:
        return [()] * ndim
    if not isinstance(spec, tuple | list):
        raise ArgumentError(
            f"argument 'spec' is {spec!r}, expected a tuple with an entry for each dim, "
            "as in ('dp', None)"
        )
    if len(spec) != ndim:
        raise ShardingError(
            f"argument 'spec' is {spec!r}, of rank {len(spec)}, "
            f"expected an entry for each of {ndim} dims"
        )
    dims = []
    for dim, entry in enumerate(spec):
        axes = () if entry is None else entry if isinstance(entry, tuple | list) else (entry,)
        if not all(isinstance(axis, str) for axis in axes):
            raise ArgumentError(
                f"dim {dim} of 'spec' is {entry!r}, "
                "expected None, an axis name or a tuple of axis names"
            )
        dims.append(tuple(axes))
    return dims


def _parse_partial(partial: Any) -> Mapping[str, str]:
    if partial is None:
        return {}
    if not isinstance(partial, Mapping):
        raise ArgumentError(
            f"argument 'partial' is {partial!r}, expected a dict such as {{'mp': 'sum'}}"
        )
    for axis, kind in partial.items():
        if not isinstance(kind, str) or kind not in REDUCTIONS:
            raise ShardingError(
                f"argument 'partial' has {kind!r} for the axis {axis!r}, "
                f"expected one of {', '.join(REDUCTIONS)}"
            )
    return partial
