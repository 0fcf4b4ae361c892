"""Devices arranged along named axes."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from phikit import loading
from phikit.errors import ArgumentError, MissingExtraError, RangeError, raised_by
from phikit.meta.arguments import as_integer
from phikit.meta.tensor import shown

if TYPE_CHECKING:
    from phikit.spmd.transport import Transport

MAX_AXES = 16
MAX_DEVICES = 1 << 20
MAX_DEVICES_IN_PROCESS = 512
"""With data. In a collective each may send a parcel to each."""

_transports: dict["Mesh", "Transport"] = {}
"""Equal meshes are the same devices, and so share one."""


class Mesh:
    """A grid of devices, numbered in row-major order. Meshes with the same axes are equal.

    All devices live in this process, unless `comm` is an MPI communicator with a rank for each.
    Then all its ranks must make the mesh together.

    >>> mesh = Mesh(dp=2, mp=4)
    >>> mesh.size, mesh.coordinates(6)
    (8, {'dp': 1, 'mp': 2})
    """

    __slots__ = ("_hash", "_job", "axes", "devices", "names", "shape", "size")

    axes: Mapping[str, int]
    """The size of each axis, by name."""
    devices: Sequence[int]
    """Those whose shards this process holds."""

    @raised_by("Mesh")
    def __init__(
        self, axes: Mapping[str, int] | None = None, /, *, comm: Any = None, **named: int
    ) -> None:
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
        if len(sizes) > MAX_AXES or self.size > MAX_DEVICES:
            raise RangeError(
                f"there are {len(sizes)} axes and {shown(self.size)} devices, "
                f"expected at most {MAX_AXES} and {MAX_DEVICES}"
            )
        self._hash = hash((self.names, self.shape))
        self._job, self.devices = None, range(self.size)
        if comm is not None:
            transport = _connect(self, comm)
            self._job, self.devices = transport.job, transport.devices
            _transports.setdefault(self, transport)

    @property
    def transport(self) -> "Transport":
        """What moves data between the devices."""
        if self not in _transports:
            _transports.setdefault(self, loading.load("phikit.spmd.transport:InProcess")(self.size))
        return _transports[self]

    @property
    def devices_with_data(self) -> Sequence[int]:
        """`devices`, if they are few enough for this process to run."""
        if len(self.devices) > MAX_DEVICES_IN_PROCESS:
            raise RangeError(
                f"{self} has {self.size} devices, expected at most {MAX_DEVICES_IN_PROCESS} for "
                "data in one process; use MetaTensors to plan it, or comm= to run it on MPI"
            )
        return self.devices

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

    def as_device(self, device: Any, argument: str = "device") -> int:
        if not 0 <= (number := as_integer(device, argument)) < self.size:
            raise RangeError(
                f"argument '{argument}' is {number}, expected 0 to {self.size - 1} for {self}"
            )
        return number

    def device_or_own(self, device: Any, *, is_local: bool = False) -> int:
        """A user's `device`, for which None is the first that this process holds."""
        number = self.devices[0] if device is None else self.as_device(device)
        if is_local and number not in self.devices:
            raise RangeError(
                f"argument 'device' is {number}, expected this rank, {self.devices[0]}"
            )
        return number

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mesh):
            return NotImplemented
        return (self.names, self.shape, self._job) == (other.names, other.shape, other._job)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[dict[str, int]]]:
        if self._job is not None:
            raise TypeError(f"{self} cannot be pickled or copied, as it belongs to a running job")
        return Mesh, (dict(self.axes),)

    def __repr__(self) -> str:
        entries = [f"{name}={size}" for name, size in self.axes.items()]
        if not all(name.isidentifier() for name in self.names):
            entries = [repr(dict(self.axes))]
        return f"Mesh({', '.join(entries if self._job is None else [*entries, 'comm=...'])})"


def _connect(mesh: Mesh, comm: Any) -> Any:
    # Importing mpi4py starts MPI, which a wrong argument should not do.
    if (
        "mpi4py.MPI" not in sys.modules
        or not isinstance(comm, sys.modules["mpi4py.MPI"].Intracomm)
        or not comm
    ):
        raise ArgumentError(
            f"argument 'comm' is {comm!r}, expected an intracommunicator of mpi4py, "
            "such as MPI.COMM_WORLD; pip install 'phikit[mpi]' brings that"
        )
    try:
        from phikit.spmd.mpi import Mpi
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{error}; expected pip install 'phikit[mpi]'") from error
    return Mpi(mesh, comm)
