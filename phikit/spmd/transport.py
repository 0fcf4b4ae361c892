"""What a mesh needs of whatever connects its devices, and the one that needs nothing."""

import collections
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phikit.dtypes import NAMES, as_dtype, name_of
from phikit.errors import CommunicationError
from phikit.meta.tensor import MAX_RANK, MetaTensor
from phikit.spmd import buffers
from phikit.spmd.sharding import Axes

HEADER_WORDS = 1 + MAX_RANK

Parcels = Mapping[tuple[int, int], Any]
"""Views of shards, none of them empty, by their sender and receiver."""


class Transport(ABC):
    """Moves bytes. It knows nothing of shardings or reductions."""

    devices: Sequence[int]
    """Those whose shards this process holds."""
    bytes_received = 0
    """What those have got from other devices by `exchange` so far."""

    def exchange(self, axes: Axes, sent: Parcels, received: Parcels) -> None:
        """Fill each of `received` from the parcel that is sent under the same key.

        All devices call this together. Senders and receivers differ only along `axes`.
        """
        for (sender, receiver), view in received.items():
            if sender != receiver:
                self.bytes_received += view.nbytes
        self._exchange(axes, sent, received)

    def agreed(self, number: int) -> int:
        """The one that device 0 has. All devices call this together."""
        return number

    @abstractmethod
    def _exchange(self, axes: Axes, sent: Parcels, received: Parcels) -> None: ...

    @abstractmethod
    def send(self, sender: int, receiver: int, values: Any) -> None:
        """Post an array that is the transport's to keep. Does not wait."""

    @abstractmethod
    def receive(self, sender: int, receiver: int, like: Any) -> Any:
        """The oldest array from `sender`, in the library and on the device of `like`."""


class InProcess(Transport):
    """All devices in this process, each with memory of its own."""

    def __init__(self, size: int) -> None:
        self.devices = range(size)
        self._mail: dict[Any, collections.deque[Any]] = collections.defaultdict(collections.deque)

    def _exchange(self, axes: Axes, sent: Parcels, received: Parcels) -> None:
        for pair, view in received.items():
            buffers.copy(view, sent[pair])

    def send(self, sender: int, receiver: int, values: Any) -> None:
        self._mail[sender, receiver].append(values)

    def receive(self, sender: int, receiver: int, like: Any) -> Any:
        if not self._mail[sender, receiver]:
            raise nothing_sent(sender, receiver)
        values = self._mail[sender, receiver].popleft()
        result = buffers.empty(like, tuple(values.shape), as_dtype(values.dtype))
        buffers.copy(result, values)
        return result


def nothing_sent(sender: int, receiver: int) -> CommunicationError:
    return CommunicationError(
        f"device {sender} has sent nothing to device {receiver}, "
        "expected the send to come first in one process"
    )


def as_header(array: Any) -> np.ndarray:
    """An array's dtype and shape, as a message of fixed length."""
    header = np.full(HEADER_WORDS, -1, np.int64)
    header[: 1 + len(array.shape)] = NAMES.index(name_of(as_dtype(array.dtype))), *array.shape
    return header


def from_header(header: np.ndarray) -> MetaTensor:
    dtype, *shape = header[header >= 0].tolist()
    return MetaTensor(shape, NAMES[dtype])
