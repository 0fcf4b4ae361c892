"""Shows what a call would run, without running or compiling it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from phikit import dispatch
from phikit.arrays import views
from phikit.arrays.operand import Device, Library, Spec, dense_strides
from phikit.dispatch import Kernel, Key
from phikit.dtypes import as_dtype
from phikit.errors import ArgumentError
from phikit.kernels.call import Step
from phikit.kernels.layout import Layout, simplify
from phikit.meta import MetaTensor
from phikit.ops.fused_plan import FusedPlan, follows_inputs, plan_graph
from phikit.ops.library import LibraryPlan
from phikit.ops.plan import Plan
from phikit.ops.replaying import observed_by
from phikit.ops.schedule import Schedule
from phikit.trace.graph import VIEWS, Graph
from phikit.trace.interception import interceptor_among


@dataclass(frozen=True, repr=False)
class Explanation:
    key: Key
    """The table key of the kernel that was found. A fused function has its own name there."""
    results: tuple[MetaTensor, ...]
    layouts: tuple[Layout, ...]
    """Each pass's loops after sorting and merging. Printed outermost first, with byte strides."""
    copies: tuple[str, ...]
    """Arguments that are copied first, because of a flag, or for a custom or library kernel."""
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
    if interceptor_among([args, kwargs]) is not None:
        raise ArgumentError(
            "explain: an argument is sharded, expected plain arrays such as one device's shards; "
            "pk.plan shows what a sharded call does"
        )
    with observed_by(_explain_plan):
        explanation = op(*args, **kwargs)
    if not isinstance(explanation, Explanation):
        raise ArgumentError(
            f"explain: {op.__name__} runs no kernel for these arguments, expected a call that does"
        )
    return explanation


def _explain_plan(plan: Plan | FusedPlan | LibraryPlan | Schedule) -> Explanation:
    if isinstance(plan, LibraryPlan):
        job = plan.job
        copies = tuple(
            x.name for x in job.arrays if x.spec.dtype != x.wanted or not x.spec.is_plain
        )
        step = _library_step(plan.kernel, [x.spec for x in job.arrays], job.checked.listed)
        return Explanation(plan.kernel.key, tuple(job.checked.listed), (), copies, (step,))
    if isinstance(plan, Schedule):
        return _explain_schedule(plan)
    if isinstance(plan, Plan):
        names = dispatch.ops[plan.call.op].operands
        key, specs, calls = plan.kernel.key, [plan.result], [plan.call]
        copies = tuple(names[index] for index in sorted(plan.copies))
    else:
        key, copies = Key(plan.name, plan.results[0].device.backend, "strided"), ()
        specs, calls = list(plan.results), [stage.call for stage in plan.pipeline.stages]
    steps = tuple(plan.program.steps()) if plan.program else ()
    return Explanation(key, tuple(map(_meta_of, specs)), tuple(map(simplify, calls)), copies, steps)


def _explain_schedule(plan: Schedule) -> Explanation:
    """A library op's results are taken to be row-major, as most are."""
    job, (inputs, pieces, _) = plan.job, plan.split
    kinds: dict[int | None, tuple[Spec, Library]] = {
        position: (x.spec, x.library) for position, x in zip(inputs, job.arrays, strict=True)
    }
    layouts: list[Layout] = []
    steps: list[Step] = []
    for work, reads, writes, _ in pieces:
        given = tuple(kinds[each] for each in reads)
        specs = [spec for spec, _ in given]
        if isinstance(work, Graph):
            fused = plan_graph(plan.name, work, tuple(map(str, reads)), given, follows_inputs())
            part, results = _explain_plan(fused), fused.results
            layouts += part.layouts
            steps += part.steps
        elif work.op in VIEWS:
            viewed, _ = views.viewed(specs[0], work.view)
            results = [viewed or _row_major(work, job.device)]
            if viewed is None:
                steps.append(Step(f"copy({_meta_of(specs[0])})", "one call, to reshape it"))
        else:
            results = [_row_major(each, job.device) for each in work.detail.results]
            dtypes = {as_dtype(each.dtype) for each in (*specs, *results)}
            kernel = dispatch.find(Key(work.op, job.device.backend, "strided"), dtypes)
            steps.append(_library_step(kernel, specs, work.detail.results))
        kinds.update(zip(writes, [(spec, job.library) for spec in results], strict=True))
    key = Key(plan.name, job.device.backend, "strided")
    return Explanation(key, tuple(job.checked.listed), tuple(layouts), (), tuple(steps))


def _library_step(kernel: Kernel, operands: Sequence[Spec], results: Sequence[MetaTensor]) -> Step:
    given, made = (", ".join(map(str, each)) for each in (map(_meta_of, operands), results))
    return Step(f"{kernel.key.op}({given}) -> {made}", f"one call, on {kernel.name}")


def _meta_of(spec: Spec) -> MetaTensor:
    return MetaTensor(spec.shape, spec.dtype)


def _row_major(value: Any, device: Device) -> Spec:
    strides = dense_strides(value.shape, value.dtype.itemsize)
    return Spec(value.shape, strides, value.dtype, device)
