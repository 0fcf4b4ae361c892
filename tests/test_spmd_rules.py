"""Every op's sharding rule, run in each direction on the calls in `tests/examples`.

By default twins stand in for the kernels that would have to compile.
"""

import pytest

import phikit as pk
from phikit.spmd.propagation import is_differentiable
from tests import autograd
from tests.examples import EXAMPLES, calls_of

MESHES = [pk.Mesh(a=2, b=3), pk.Mesh(a=4), pk.Mesh(a=2, b=2, c=2), pk.Mesh(a=3, b=1), pk.Mesh(a=2)]
SIZES = [
    pytest.param(3, 5, id="few"),
    pytest.param(30, 20, id="many", marks=pytest.mark.exhaustive),
]


def cases_of(op, count):
    dtypes = EXAMPLES[op].dtypes
    for seed, each in enumerate(
        calls_of(op, count, ["float64" if "float64" in dtypes else dtypes[0]])
    ):
        yield autograd.Case(op, each.arguments, each.options, MESHES[seed % len(MESHES)], seed)


def drawn(case, samples):
    """Shardings for the arrays of a call, and for its results."""
    results = case.trace.propagator.rule.results
    for both in case.shardings(samples, [*case.given, *results]):
        yield both[: len(case.given)], both[len(case.given) :]


@pytest.mark.parametrize(("calls", "samples"), SIZES)
@pytest.mark.parametrize("op", EXAMPLES)
def test_forward(op, calls, samples):
    for case in cases_of(op, calls):
        assert case.prove(case.shardings(samples))


@pytest.mark.parametrize(("calls", "samples"), SIZES)
@pytest.mark.parametrize("op", EXAMPLES)
def test_reverse(op, calls, samples):
    """It finds the way back from what an op can give, and is truthful about anything else."""
    for case in cases_of(op, calls):
        own, mesh = case.trace.propagator, case.mesh
        for given, wanted in drawn(case, samples):
            given = case.for_inputs(given)
            answer = own.reverse(mesh, given, wanted)
            again = own.forward(mesh, answer.needed)
            assert (again.needed, again.choice.outputs) == (answer.needed, answer.choice.outputs)
            possible = own.forward(mesh, given)
            if not possible.reductions:
                outputs = possible.choice.outputs
                assert own.reverse(mesh, given, outputs).choice.outputs == outputs


@pytest.mark.parametrize(("calls", "samples"), SIZES)
@pytest.mark.parametrize("op", EXAMPLES)
def test_gradient(op, calls, samples):
    for case in cases_of(op, calls):
        own = case.trace.propagator
        has_grad = [*map(is_differentiable, own.rule.results)]
        for given, grads in drawn(case, samples):
            grads = [x if has else None for x, has in zip(grads, has_grad, strict=True)]
            case.check_gradient(own.gradient(case.mesh, given, grads), has_grad)


@pytest.mark.exhaustive
@pytest.mark.parametrize("op", EXAMPLES)
def test_rule(op):
    """On phikit's own kernels, in every dtype."""
    for seed, each in enumerate(calls_of(op, 2 * len(EXAMPLES[op].dtypes))):
        mesh = MESHES[seed % len(MESHES)]
        options = {"mesh": mesh, "samples": 10, "sample_seed": seed, **each.options}
        assert pk.spmd.verify(op, *each.arguments, **options)
