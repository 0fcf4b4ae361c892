"""Runs a pipeline as launches on one stream, with one launch for each chain that allows it."""

from collections.abc import Callable

from phikit.arrays.operand import Operand, Spec
from phikit.kernels.call import Program
from phikit.kernels.cuda import program
from phikit.kernels.cuda.job import Job, Link
from phikit.kernels.cuda.plan_reduction import plan_chain
from phikit.kernels.formula import Storage, formula_of
from phikit.kernels.pipeline import Chain, Part, Pipeline, Place, Sequential, chains_of


def plan(pipeline: Pipeline, allocator: Callable[[Spec], Callable[[int], Operand]]) -> Program:
    parts = []
    for chain in chains_of(pipeline):
        if len(chain.stages) > 1 and (whole := _in_one_launch(chain)):
            parts.append(whole)
        else:
            parts += [Part(program.plan(stage.call), stage.operands) for stage in chain.stages]
    return Sequential(parts, pipeline, allocator)


def _in_one_launch(chain: Chain) -> Part | None:
    inputs: dict[tuple[Place, Spec], None] = {}
    written: dict[int | None, tuple[Place, Spec]] = {}
    in_registers: set[int | None] = set()
    for stage in chain.stages:
        count = len(stage.call.inputs)
        for place, spec in stage.operands[:count]:
            if place.slot not in written:
                inputs[place, spec] = None
            elif place.slot not in in_registers:
                return None  # Only the values of rows are handed from link to link.
        for place, spec in stage.operands[count:]:
            written[place.slot] = place, spec
            if stage.call.reduced:
                in_registers.add(place.slot)
    outputs = [operand for slot, operand in written.items() if slot not in chain.private]
    operands = [*inputs, *outputs]
    numbers = {operand: number for number, operand in enumerate(operands)}
    numbers |= {written[slot]: ~number for number, slot in enumerate(sorted(chain.private))}

    links: list[Link] = []
    storages: dict[int, Storage] = {}
    for stage in chain.stages:
        formula, count = formula_of(stage.call), len(stage.call.inputs)
        own = tuple(
            numbers[written.get(place.slot, (place, spec))] for place, spec in stage.operands
        )
        links.append(Link(formula, own[:count], own[count:]))
        storages.update(zip(own, formula.storages, strict=True))
    stored = tuple(storages[number] for number in range(len(operands)))
    job = Job(tuple(links), stored[: len(inputs)], stored[len(inputs) :])

    # The chain is laid out like one reduction with all these operands.
    call = chain.stages[0].call._replace(
        inputs=tuple(spec for _, spec in inputs),
        outputs=tuple(spec for _, spec in outputs),
        indices=frozenset(i for i, (place, _) in enumerate(inputs) if place.slot is None),
    )
    site = program.site_of(call)
    launches = plan_chain(job, site.dims, site.placements)
    return launches and Part(program.CudaProgram(site, launches), operands)
