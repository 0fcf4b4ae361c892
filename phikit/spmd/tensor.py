"""A MetaTensor that is laid over a mesh."""

from typing import Any

from phikit.dtypes import DType, name_of
from phikit.errors import ArgumentError, raised_by
from phikit.meta.tensor import MetaTensor, Shape
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Sharding, Spec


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

    def local_shape(self, device: int = 0) -> Shape:
        """The shape of a device's shard. None is larger than that of device 0."""
        return self.sharding.local_shape(self._shape, self.mesh, device)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MetaTensor):
            return NotImplemented
        return isinstance(other, ShardedTensor) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self.mesh, self.sharding

    def __repr__(self) -> str:
        partial = f", partial={self.partial}" if self.sharding.partial else ""
        return (
            f"{type(self).__name__}({self._shape}, {name_of(self._dtype)!r}, {self.mesh}, "
            f"{self.spec}{partial})"
        )


@raised_by("shard")
def shard(x: Any, mesh: Mesh, spec: Any = None, *, partial: Any = None) -> Any:
    """Lay a MetaTensor over a mesh."""
    if not isinstance(x, MetaTensor):
        raise ArgumentError(f"argument 'x' is of type {type(x).__name__}, expected a MetaTensor")
    return ShardedTensor(x.shape, x.dtype, mesh, Sharding.parse(mesh, x.ndim, spec, partial))
