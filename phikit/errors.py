"""What phikit raises. Each error is also the built-in kind that NumPy raises for the mistake."""

import contextlib
from collections.abc import Iterator

import numpy as np


class PhikitError(Exception):
    """Base of phikit's errors. The entry point fills in `op`, which then leads the message."""

    op: str | None = None

    def __str__(self) -> str:
        return f"{self.op}: {self.args[0]}" if self.op else str(self.args[0])


@contextlib.contextmanager
def raised_by(op: str) -> Iterator[None]:
    """Name `op` in any of phikit's errors that leaves the block."""
    try:
        yield
    except PhikitError as error:
        error.op = op
        raise


class ArgumentError(PhikitError, TypeError):
    """An argument is of a kind that the op does not take."""


class DTypeError(PhikitError, TypeError):
    """A dtype is unknown, or not one that the op takes."""


class ShapeError(PhikitError, ValueError):
    """Shapes do not fit together."""


class TooLargeError(ShapeError, MemoryError):
    """An array would have more bytes than can be addressed."""


class AxisError(PhikitError, np.exceptions.AxisError):
    """An axis is out of range or repeated."""


class RangeError(PhikitError, OverflowError, ValueError):
    """A number is outside the range that its use allows."""


class BoundsError(PhikitError, IndexError):
    """An index, or another value in an array, is outside the range that its use allows."""


class FormatError(PhikitError, ValueError):
    """A file does not hold what it should."""


class OutputError(PhikitError, ValueError):
    """`out` cannot be written safely."""


class DeviceError(PhikitError, ValueError, RuntimeError):
    """Operands are on different devices, or on one that cannot be used."""


class MissingExtraError(PhikitError, ImportError):
    """An optional dependency is not installed."""


class MissingKernelError(PhikitError, NotImplementedError):
    """The dispatch table has no kernel for a call."""


class TraceError(PhikitError, TypeError):
    """A function does something that cannot be recorded and turned into kernels."""


class ShardingError(PhikitError, ValueError):
    """A sharding does not fit its tensor or mesh, or needs communication that is forbidden."""


class CommunicationError(PhikitError, RuntimeError):
    """What one device receives is not what another has sent."""


class UnsoundError(PhikitError, AssertionError):
    """Following a sharding rule does not give the unsharded result."""
