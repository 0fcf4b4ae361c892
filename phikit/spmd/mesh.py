"""Devices arranged along named axes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType

from phikit.errors import ArgumentError, raised_by
from phikit.meta.arguments import as_integer


class Mesh:
    """A grid of devices, numbered in row-major order. Meshes with the same axes are equal.

    >>> mesh = Mesh(dp=2, mp=4)
    >>> mesh.size, mesh.coordinates(6)
    (8, {'dp': 1, 'mp': 2})
    """

    __slots__ = ("_hash", "axes", "names", "shape", "size")

    axes: Mapping[str, int]
    """The size of each axis, by name."""

    @raised_by("Mesh")
    def __init__(self, axes: Mapping[str, int] | None = None, /, **named: int) -> None:
        if axes is not None and (
            named or not isinstance(axes, Mapping) or not all(isinstance(x, str) for x in axes)
        ):
            raise ArgumentError(
                f"the axes are {axes!r}, expected sizes by name, as in Mesh(dp=2, mp=4), "
                "or one dict of them"
            )
        sizes = {name: as_integer(size, name, least=1) for name, size in (axes or named).items()}
        self.axes = MappingProxyType(sizes)
        self.names, self.shape = tuple(sizes), tuple(sizes.values())
        self.size = math.prod(self.shape)
        self._hash = hash((self.names, self.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def count(self, axes: Iterable[str]) -> int:
        """How many devices lie along these axes."""
        count, sizes = 1, self.axes
        for axis in axes:
            count *= sizes[axis]
        return count

    def coordinates(self, device: int) -> dict[str, int]:
        """Where a device lies along each axis."""
        coordinates, stride = {}, self.size
        for name, size in self.axes.items():
            stride //= size
            coordinates[name], device = divmod(device, stride)
        return coordinates

    def all_coordinates(self) -> Iterator[dict[str, int]]:
        """Those of each device in turn."""
        for each in itertools.product(*map(range, self.shape)):
            yield dict(zip(self.names, each, strict=True))

    def group(self, device: int, axes: Iterable[str]) -> list[int]:
        """The devices that differ from this one only along `axes`, and itself, in order."""
        axes, members = set(axes), [0]
        for name, at in self.coordinates(device).items():
            size = self.axes[name]
            choices = range(size) if name in axes else (at,)
            members = [member * size + choice for member in members for choice in choices]
        return members

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mesh):
            return NotImplemented
        return (self.names, self.shape) == (other.names, other.shape)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[dict[str, int]]]:
        return Mesh, (dict(self.axes),)

    def __repr__(self) -> str:
        if all(name.isidentifier() for name in self.names):
            return f"Mesh({', '.join(f'{name}={size}' for name, size in self.axes.items())})"
        return f"Mesh({dict(self.axes)})"
