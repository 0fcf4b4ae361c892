"""Every op's sharding rule, run on the calls in `tests/examples`."""

import pytest

import phikit as pk
from tests.examples import EXAMPLES, calls_of

MESHES = [pk.Mesh(a=2), pk.Mesh(a=2, b=3), pk.Mesh(a=4), pk.Mesh(a=2, b=2, c=2), pk.Mesh(a=3, b=1)]


def prove(op, calls, samples):
    for seed, each in enumerate(calls_of(op, calls)):
        mesh = MESHES[seed % len(MESHES)]
        assert pk.spmd.verify(
            op, *each.arguments, mesh=mesh, samples=samples, sample_seed=seed, **each.options
        )


@pytest.mark.parametrize("op", EXAMPLES)
def test_rule(op):
    prove(op, 4, 6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("op", EXAMPLES)
def test_rule_at_length(op):
    prove(op, 40, 40)
