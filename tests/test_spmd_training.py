"""What the rules of the losses, experts and optimizers keep in place. Others prove them sound."""

import numpy as np
import pytest

import phikit as pk

MESH = pk.Mesh(dp=2, mp=4)


def sharded(shape, spec, dtype="float32"):
    return pk.shard(pk.MetaTensor(shape, dtype), MESH, spec)


LABELS = sharded((64, 1), ("dp", None), "int64")


@pytest.mark.parametrize(
    ("op", "others"),
    [
        ("cross_entropy_with_softmax", [LABELS]),
        ("c_softmax_with_cross_entropy", [LABELS]),
        ("c_softmax_with_multi_label_cross_entropy", [LABELS, sharded((64, 1), ("dp", None))]),
    ],
)
def test_the_vocabulary_stays_sharded_and_its_size_costs_nothing(op, others):
    moved = set()
    for classes in (1001, 250_000):
        logits = sharded((64, classes), ("dp", "mp"))
        answer = pk.spmd.infer(op, logits, *others, return_softmax=True)
        assert answer.inputs[0].spec == answer.outputs[1].spec == ("dp", "mp")
        assert [x.shape for x in answer.reductions] == [(64, 1)] * 3
        moved.add(answer.bytes)
    assert len(moved) == 1


def test_each_device_combines_the_rows_of_its_own_experts():
    routes = sharded((128, 2), ("dp", None)), sharded((128, 2), ("dp", None), "int64")
    answer = pk.spmd.infer("moe_combine", sharded((1024, 64), ("mp", None)), *routes)
    assert (answer.bytes, answer.outputs[0].partial) == (0, {"mp": "sum"})


@pytest.mark.parametrize("spec", [(None, "mp"), ("dp", "mp")])
def test_a_pending_gradient_is_reduced_to_where_the_state_is(spec):
    grad = pk.matmul(sharded((64, 4096), (None, "dp")), sharded((4096, 64), ("dp", "mp")))
    state = sharded((64, 64), spec)
    assert grad.partial
    for result in (pk.sgd(state, grad), *pk.adam(state, grad, state, state, 1)):
        assert (result.spec, result.partial) == (spec, {})


def test_gradients_are_unscaled_where_they_are():
    grads = [sharded((8, 8), spec) for spec in [("dp", "mp"), ("mp", None), (None, "dp")]]
    answer = pk.spmd.infer("check_finite_and_unscale", grads, 2.0)
    assert (answer.bytes, answer.outputs[-1].partial) == (0, {"dp": "any", "mp": "any"})


@pytest.mark.exhaustive
def test_masked_classes_ignored_rows_and_empty_shards_of_the_vocabulary():
    logits = np.float32([[1e7, 1e7, -np.inf, -np.inf, 0], [np.nan] * 5, [-np.inf] * 4 + [3]])
    logits = pk.shard(logits, MESH, (None, "mp"))
    loss = pk.c_softmax_with_cross_entropy(logits, np.array([1, -100, 4]))
    np.testing.assert_allclose(loss.gather(), [np.log(2), 0, 0], rtol=1e-6)


@pytest.mark.exhaustive
def test_an_index_that_no_shard_has_is_refused():
    x = pk.shard(np.ones((64, 64), "float32"), MESH, ("dp", "mp"))
    with pytest.raises(IndexError, match=r"^c_softmax_with_cross_entropy: .*'label' holds 64"):
        pk.c_softmax_with_cross_entropy(x, np.arange(1, 65))
    with pytest.raises(IndexError, match=r"^moe_combine: .*'scatter_index' holds 64"):
        pk.moe_combine(x, np.ones((1, 1), "float32"), np.array([[64]]))


@pytest.mark.exhaustive
def test_a_step_in_place_leaves_each_array_sharded_as_it_was():
    values = np.linspace(0, 1, 4 * 35, dtype="float32").reshape(4, 5, 7)
    specs = [(None, "mp"), ("mp", None), ("dp", "mp"), ("dp", "mp")]
    arrays = [pk.shard(x.copy(), MESH, spec) for x, spec in zip(values, specs, strict=True)]
    pk.adam_(*arrays, 1)
    assert [x.spec for x in arrays] == specs
    state = [x.gather() for x in (arrays[0], *arrays[2:])]
    np.testing.assert_allclose(state, pk.adam(*values, 1), rtol=1e-6)
