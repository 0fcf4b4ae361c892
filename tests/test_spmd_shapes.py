"""What the shape ops keep split or pending. That their rules are sound is tested with all ops."""

import pytest

import phikit as pk

MESH = pk.Mesh(a=2, b=3)
SUM, MAX = {"b": "sum"}, {"b": "max"}


def sharded(spec, partial=None, shape=(6, 7)):
    return pk.shard(pk.MetaTensor(shape, "float32"), MESH, spec, partial=partial)


@pytest.mark.parametrize(
    "function, spec",
    [
        (lambda x: x.T, ("b", "a")),
        (lambda x: x[None, :9, ::1], (None, "a", "b")),
        (lambda x: pk.expand(x, (5, -1, -1)), (None, "a", "b")),
        (lambda x: pk.concat([x], 1), ("a", "b")),
        (lambda x: pk.stack([x, x], 1), ("a", None, "b")),
        (lambda x: pk.tile(x, (4, 1, 1)), (None, "a", "b")),
        (lambda x: pk.roll(x, (6, -14), (0, 1)), ("a", "b")),
        (lambda x: pk.pad(x[None], {0: 2}, "edge"), (None, "a", "b")),
        (lambda x: pk.triu(x, 1), ("a", "b")),
        (lambda x: pk.tril(x, -2), ("a", "b")),
        (pk.numel, ()),
    ],
)
def test_no_data_moves_where_no_element_changes_its_shard(function, spec):
    answer = pk.spmd.infer(function, sharded(("a", "b")))
    assert (answer.bytes, answer.outputs[0].spec, answer.outputs[0].partial) == (0, spec, {})


ALONG_DIM_1 = {
    "slice": lambda x: x[:, 1::2],
    "split": lambda x: pk.split(x, [3], 1),
    "unbind": lambda x: pk.unbind(x, 1),
    "concat": lambda x: pk.concat([x, x], 1),
    "tile": lambda x: pk.tile(x, 2),
    "roll": lambda x: pk.roll(x, 1, 1),
    "pad": lambda x: pk.pad(x, {1: 1}),
}


@pytest.mark.parametrize("op", ALONG_DIM_1)
@pytest.mark.parametrize("partial", [SUM, MAX])
def test_other_dims_stay_split_and_reductions_pending(op, partial):
    answer = pk.spmd.infer(ALONG_DIM_1[op], sharded(("a", None), partial))
    assert not answer.bytes
    assert all((x.spec[0], x.partial) == ("a", partial) for x in answer.outputs)


@pytest.mark.parametrize("partial, kept", [(SUM, {}), (MAX, MAX)])
def test_a_border_of_ones_cannot_be_summed(partial, kept):
    answer = pk.spmd.infer("pad", sharded((None, None), partial), 1, constant_values=1)
    assert answer.outputs[0].partial == kept


def test_the_gradient_of_a_tile_is_summed_where_its_copies_lie():
    x, grad = sharded((None, None)), sharded(("a", "b"), shape=(24, 21))
    answer = pk.spmd.infer_grad("tile", x, (4, 3), out_grads=grad)
    assert (answer.bytes, answer.outputs[0].partial) == (0, {"a": "sum", "b": "sum"})


def test_a_filled_buffer_leaves_its_arrays_where_they_are():
    arrays = [sharded(("a", "b")), sharded(("b", None), {"a": "max"}, shape=(4, 5))]
    assert pk.spmd.infer("coalesce_tensor", arrays, fill_value=0).bytes == 0
