"""Shows what a call would run, without running or compiling it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from phikit import dispatch
from phikit.dispatch import Key
from phikit.errors import ArgumentError
from phikit.kernels.call import Step
from phikit.kernels.layout import Layout, simplify
from phikit.meta import MetaTensor
from phikit.ops.call import observer
from phikit.ops.plan import Plan


@dataclass(frozen=True, repr=False)
class Explanation:
    key: Key
    """The table key of the kernel that was found."""
    result: MetaTensor
    layout: Layout
    """The loops after sorting and merging. Printed outermost first, with byte strides."""
    copies: tuple[str, ...]
    """Arguments that are copied first, because of a flag or for a custom kernel."""
    steps: tuple[Step, ...]

    def __repr__(self) -> str:
        lines = [("key", tuple(self.key)), ("result", self.result), ("layout", self.layout)]
        if self.copies:
            lines.append(("copies", ", ".join(self.copies)))
        for step in self.steps:
            lines += [("kernel", step.kernel), ("launch", step.launch)]
        return "\n".join(f"{label:<7} {value}" for label, value in lines)


def explain(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `op(*args, **kwargs)` would run: table key, simplified layout, kernel, launch shape.

    Nothing is compiled or written. A MetaTensor stands for a row-major array on the CPU.
    """
    name = getattr(op, "__name__", None)
    if name not in dispatch.ops or not getattr(op, "__module__", "").startswith("phikit."):
        raise ArgumentError(f"explain: argument 'op' is {op!r}, expected an op such as pk.sum")
    token = observer.set(_explain_plan)
    try:
        return op(*args, **kwargs)
    finally:
        observer.reset(token)


def _explain_plan(plan: Plan) -> Explanation:
    names = dispatch.ops[plan.call.op].operands
    return Explanation(
        key=plan.kernel.key,
        result=MetaTensor(plan.result.shape, plan.result.dtype),
        layout=simplify(plan.call),
        copies=tuple(names[index] for index in sorted(plan.copies)),
        steps=tuple(plan.program.steps()) if plan.program else (),
    )
