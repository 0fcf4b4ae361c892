"""A sharding as the `device` of an op that makes an array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from phikit.errors import ArgumentError, TraceError, raised_by
from phikit.meta.tensor import MetaTensor
from phikit.spmd import events
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Block, Sharding, check_mesh
from phikit.spmd.tensor import ShardedArray, ShardedTensor
from phikit.trace.containers import frozen
from phikit.trace.scope import current_recorder


@dataclass(frozen=True)
class Layout:
    """As the `device` of `zeros`, `arange`, `uniform` and the like, it has shards made in place.

    The values are those of the same call on one device.

    Args:
        spec: As for `pk.shard`.
        device: Where shards lie, such as "cuda:0", or a list with one for each of `mesh.devices`.
            "meta" gives a sharded MetaTensor.
    """

    mesh: Mesh
    spec: Any = None
    device: Any = "cpu"

    @raised_by("Layout")
    def __post_init__(self) -> None:
        count = len(check_mesh(self.mesh).devices)
        if isinstance(self.device, list | tuple) and len(self.device) != count:
            raise ArgumentError(
                f"argument 'device' has {len(self.device)} entries, "
                f"expected {count}, one for each device of this process"
            )

    @property
    def key(self) -> Any:
        return self.mesh, frozen(self.spec), frozen(self.device), self._has_data

    def maker(
        self, op: str, whole: MetaTensor, plan: Callable[[Block, Any], Callable[[], Any]]
    ) -> Callable[[], ShardedTensor]:
        """What makes the array of which `plan(block, device)` makes any part."""
        if current_recorder.get() is not None:
            raise TraceError(
                "argument 'device' is a Layout, expected none in a fused function, where what is "
                "made is split as the arrays that it meets are"
            )
        mesh, sharding = self.mesh, Sharding.parse(self.mesh, whole.ndim, self.spec)
        layout, parts = (whole.shape, whole.dtype, mesh, sharding), []
        if self._has_data:
            blocks = [sharding.block(whole.shape, mesh, each) for each in mesh.devices_with_data]
            parts = [*map(plan, blocks, self._places())]

        def make() -> ShardedTensor:
            shards = [part() for part in parts]
            result = ShardedArray(*layout, shards) if parts else ShardedTensor(*layout)
            events.emit(events.Computation(op, (), (result,)))
            return result

        return make

    def common_seed(self, draw: Callable[[], int]) -> int:
        return self.mesh.transport.agreed(draw()) if self._has_data else 0

    @property
    def _has_data(self) -> bool:
        return self.device != "meta" and not events.is_planning.get()

    def _places(self) -> Sequence[Any]:
        is_listed = isinstance(self.device, list | tuple)
        return self.device if is_listed else [self.device] * len(self.mesh.devices)
