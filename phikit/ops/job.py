"""Work that is written against NumPy or CuPy, and the arrays of any library that it is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from phikit.arrays import host
from phikit.arrays.operand import CPU, Device, Library, Spec
from phikit.dtypes import DType
from phikit.meta import Checked
from phikit.meta.tensor import checked_result
from phikit.ops.plan import common_device, leader_of

Run = Callable[[Sequence[Any]], Any]
"""From the user's operands to the user's results."""


class Given(NamedTuple):
    """An array among the operands."""

    name: str
    type: type
    spec: Spec
    library: Library
    wanted: DType
    """The dtype in which the work gets it."""


class Job(NamedTuple):
    operands: Sequence[Given | None]
    """None for what is passed on as it is."""
    checked: Checked
    library: Library
    """That of the results."""
    device: Device

    @classmethod
    def of(cls, operands: Sequence[Given | None], checked: Checked) -> "Job":
        for result in checked.listed:
            checked_result(result.shape, result.dtype)
        arrays = [each for each in operands if each]
        if not arrays:
            return cls(operands, checked, host.NUMPY, CPU)
        kinds = [(each.spec, each.library) for each in arrays]
        device = common_device([each.name for each in arrays], kinds)
        return cls(operands, checked, arrays[leader_of(kinds)].library, device)

    @property
    def arrays(self) -> list[Given]:
        return [each for each in self.operands if each]
