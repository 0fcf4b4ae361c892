"""Runs a user's own function of NumPy arrays as a CPU kernel."""

from collections.abc import Callable, Sequence

from phikit.arrays.host import view_of
from phikit.arrays.operand import Operand
from phikit.kernels.call import Call, Step


class CustomProgram:
    def __init__(self, kernel: Callable[..., None], call: Call) -> None:
        self.kernel, self.inputs = kernel, call.inputs
        reduced = call.reduced or ()
        shape = tuple(1 if dim in reduced else n for dim, n in enumerate(call.shape))
        self.output = call.outputs[0]._replace(shape=shape)

    def steps(self) -> list[Step]:
        return [Step(getattr(self.kernel, "__name__", repr(self.kernel)), "one call")]

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        pairs = zip(self.inputs, operands, strict=False)
        inputs = [view_of(spec, operand, writable=False) for spec, operand in pairs]
        self.kernel(*inputs, view_of(self.output, operands[-1], writable=True))
