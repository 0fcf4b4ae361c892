"""Runs a pipeline as launches on one stream."""

from collections.abc import Callable

from phikit.arrays.operand import Operand, Spec
from phikit.kernels.call import Program
from phikit.kernels.cuda.program import CudaProgram
from phikit.kernels.pipeline import Part, Pipeline, Sequential


def plan(pipeline: Pipeline, allocator: Callable[[Spec], Callable[[int], Operand]]) -> Program:
    parts = [Part(CudaProgram(stage.call), stage.operands) for stage in pipeline.stages]
    return Sequential(parts, pipeline, allocator)
