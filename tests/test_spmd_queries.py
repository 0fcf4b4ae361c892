"""What `infer` and its relatives choose. That the choices are sound is in test_spmd_rules.py."""

import json

import numpy as np
import pytest

import phikit as pk
from benchmarks import paddle_rules
from phikit.errors import ArgumentError, ShapeError, ShardingError
from phikit.spmd import dim_transforms, infer, infer_grad, infer_reverse

MESH = pk.Mesh(a=2, b=3)


def meta(shape, spec=None, **options):
    return pk.shard(pk.MetaTensor(shape, "float32"), MESH, spec, **options)


def test_of_two_operands_in_conflict_the_smaller_moves():
    large, small = meta((600, 60), ("a", None)), meta((60,), ("a",))
    for found, at in (infer("add", large, small), 0), (infer("add", small, large), 1):
        assert found.inputs[at].spec == found.outputs[0].spec == ("a", None)
        assert found.bytes == 6 * 30 * 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x,
        lambda x: x * 2.0,
        lambda x: x @ np.ones((6, 2), np.float32),
        lambda x: x.sum(0),
        lambda x: x.reshape(-1),
        lambda x: x.T,
        lambda x: x[1:],
        lambda x: pk.concat([x, x]),
    ],
)
def test_a_pending_sum_passes_through_what_is_linear(function):
    found = infer(function, meta((4, 6), partial={"a": "sum"}))
    assert (found.outputs[0].partial, found.bytes) == ({"a": "sum"}, 0)


@pytest.mark.parametrize("function", [pk.exp, lambda x: x * x, lambda x: 1.0 / x, pk.max])
def test_and_is_carried_out_before_anything_else(function):
    assert infer(function, meta((4, 6), partial={"a": "sum"})).inputs[0].partial == {}


def test_reverse_says_what_it_can_give():
    wanted = meta((4, 6), ("a", "b"))
    found = infer_reverse("cumsum", meta((4, 6)), 1, outputs=wanted)
    assert found.inputs[0].spec == found.outputs[0].spec == ("a", None)


def test_the_gradient_of_what_is_copied_is_pending():
    x, weight = meta((4, 6), ("a", None)), meta((6, 9), (None, "b"))
    of_x, of_weight = infer_grad("matmul", x, weight, out_grads=meta((4, 9), ("a", "b"))).outputs
    assert (of_x.spec, of_x.partial) == (("a", None), {"b": "sum"})
    assert (of_weight.spec, of_weight.partial) == ((None, "b"), {"a": "sum"})


def test_bad_queries():
    x = meta((4, 6), ("a", None))
    with pytest.raises(ShardingError, match=r"^add: array 1 is on Mesh\(a=2\) and array 0 on"):
        infer("add", x, pk.shard(pk.MetaTensor((6,), "float32"), pk.Mesh(a=2)))
    with pytest.raises(ShardingError, match="no array is sharded"):
        infer("exp", pk.MetaTensor((6,), "float32"))
    with pytest.raises(ArgumentError, match="argument 'op' is 'addd'"):
        infer("addd", x, x)
    with pytest.raises(ShapeError, match=r"^exp: argument 'outputs' has shape \(6, 4\)"):
        infer_reverse("exp", x, outputs=x.T)


@pytest.mark.parametrize(
    ("source", "target", "printed"),
    [
        ((2, 3, 4), (np.int8(6), -1), "[flatten(dim 0, dim 1), dim 2]"),
        ((5, 1, 6), (0, 2, 3, 1), "[dim 0, split(dim 2, (2, 3))[0], split(dim 2, (2, 3))[1], 1]"),
        (
            (4, 6),
            (6, 4),
            "[split(flatten(dim 0, dim 1), (6, 4))[0], split(flatten(dim 0, dim 1), (6, 4))[1]]",
        ),
    ],
)
def test_dim_transforms(source, target, printed):
    assert str(dim_transforms(source, target, copy_zero=True)) == printed


def test_the_comparison_with_paddle_passes_and_fails(tmp_path, capsys):
    def status(op, given, answered, attributes):
        answer = [{"dims": answered, "partial": {}}]
        record = {
            **{"family": op, "op": op, "direction": "forward", "mesh": [2], "verdict": "sound"},
            "inputs": [{"name": "x", "shape": [4, 6], "dims": given, "partial": {}}],
            "attrs": attributes,
            "paddle": {"inputs": answer, "outputs": answer},
        }
        (tmp_path / "cases").write_text(json.dumps(record))
        return paddle_rules.main([str(tmp_path / "cases"), "--jobs=1"]), capsys.readouterr().out

    assert status("relu", [[0], []], [[0], []], {})[0] == 0
    failed, printed = status("no_such_op", [[0], []], [[0], []], {})
    assert failed and "1 skipped" in printed
    # An answer that is called sound, and moves nothing where a scan has to.
    failed, printed = status("cumsum", [[0], []], [[0], []], {"axis": 0})
    assert failed and "no more bytes than Paddle on 0 of 1" in printed
