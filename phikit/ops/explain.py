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
from phikit.ops.call import observed_by
from phikit.ops.fused_plan import FusedPlan
from phikit.ops.plan import Plan


@dataclass(frozen=True, repr=False)
class Explanation:
    key: Key
    """The table key of the kernel that was found. A fused function has its own name there."""
    results: tuple[MetaTensor, ...]
    layouts: tuple[Layout, ...]
    """Each pass's loops after sorting and merging. Printed outermost first, with byte strides."""
    copies: tuple[str, ...]
    """Arguments that are copied first, because of a flag or for a custom kernel."""
    steps: tuple[Step, ...]

    @property
    def result(self) -> MetaTensor:
        return self.results[0]

    @property
    def layout(self) -> Layout:
        return self.layouts[0]

    def __repr__(self) -> str:
        lines: list[tuple[str, Any]] = [("key", tuple(self.key))]
        lines += [("result", result) for result in self.results]
        lines += [("layout", layout) for layout in self.layouts]
        if self.copies:
            lines.append(("copies", ", ".join(self.copies)))
        for step in self.steps:
            lines += [("kernel", step.kernel), ("launch", step.launch)]
        return "\n".join(f"{label:<7} {value}" for label, value in lines)


def explain(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `op(*args, **kwargs)` would run: table key, simplified layout, kernel, launch shape.

    `op` may be a fused function. Nothing is compiled or written. A MetaTensor stands for a
    row-major array on the CPU.
    """
    if op not in dispatch.functions.values() and not hasattr(op, "python_functions"):
        raise ArgumentError(f"explain: argument 'op' is {op!r}, expected an op such as pk.sum")
    with observed_by(_explain_plan):
        return op(*args, **kwargs)


def _explain_plan(plan: Plan | FusedPlan) -> Explanation:
    if isinstance(plan, Plan):
        names = dispatch.ops[plan.call.op].operands
        key, specs, calls = plan.kernel.key, [plan.result], [plan.call]
        copies = tuple(names[index] for index in sorted(plan.copies))
    else:
        key, copies = Key(plan.name, plan.results[0].device.backend, "strided"), ()
        specs, calls = list(plan.results), [stage.call for stage in plan.pipeline.stages]
    results = tuple(MetaTensor(spec.shape, spec.dtype) for spec in specs)
    steps = tuple(plan.program.steps()) if plan.program else ()
    return Explanation(key, results, tuple(map(simplify, calls)), copies, steps)
