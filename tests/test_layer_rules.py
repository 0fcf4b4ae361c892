"""The usual ways to split a layer move nothing. `test_spmd_rules.py` proves the rules at large."""

import numpy as np
import pytest

import phikit as pk

MESH = pk.Mesh(dp=2, mp=2)
SUMMED = {"mp": "sum"}


def split(text, partial=None, dtype="float64"):
    """From "8:dp 6", a tensor of shape (8, 6) whose first dim is split along dp."""
    dims = [each.partition(":") for each in text.split()]
    meta = pk.MetaTensor([int(size) for size, _, _ in dims], dtype)
    return pk.shard(meta, MESH, [axis or None for _, _, axis in dims], partial=partial)


def case(name, op, operands, results, **options):
    operands = [split(x) if isinstance(x, str) and x[0].isdigit() else x for x in operands]
    results = [split(x) if isinstance(x, str) else x for x in results]
    return pytest.param(op, operands, options, results, id=name)


@pytest.mark.parametrize(
    "op, operands, options, results",
    [
        case("columns", "linear_v2", ["4:dp 6", "8:mp 6", "8:mp"], ["4:dp 8:mp"]),
        case("rows", "linear_v2", ["4:dp 6:mp", "8 6:mp", "8"], [split("4:dp 8", SUMMED)]),
        case(
            "a pending factor",
            "einsum",
            ["ij,kj->ik", "9:dp 6", split("2 6", SUMMED)],
            [split("9:dp 2", SUMMED)],
        ),
        case(
            "gradients over a batch",
            "fused_linear_param_grad_add",
            ["4:mp 2", "4:mp 2:dp", "2 2:dp", "2:dp"],
            [split("2 2:dp", SUMMED), split("2:dp", SUMMED)],
        ),
        case("groups", "conv2d", ["2:dp 8:mp 5 5", "12:mp 2 3 3"], ["2:dp 12:mp 3 3"], groups=4),
        case("uneven channels", "depthwise_conv2d", ["1 3:mp 4 4", "3:mp 1 3 3"], ["1 3:mp 2 2"]),
        case("patches", "conv2d", ["1 3 8:dp 8:mp", "5 3 2 2"], ["1 5 4:dp 4:mp"], stride=2),
        case(
            "tiles", "conv2d_transpose", ["1 3 4:dp 4", "3 6:mp 2 2"], ["1 6:mp 8:dp 8"], stride=2
        ),
        case(
            "key heads", "flash_attn", ["2:dp 5 8:mp 4", *["2:dp 5 2:mp 4"] * 2], ["2:dp 5 8:mp 4"]
        ),
        case(
            "queries, with one key head",
            "flash_attn",
            ["1 5:dp 4:mp 4", "1 7 1 4", "1 7 1 4"],
            ["1 5:dp 4:mp 4"],
            causal=True,
        ),
        case(
            "dropout",
            "flash_attn",
            ["2:dp 3 4:mp 2"] * 3,
            ["2:dp 3 4:mp 2"],
            dropout=0.5,
        ),
        case(
            "positions and heads",
            "fused_rotary_position_embedding",
            ["1 5:dp 8:mp 4", "1 5:dp 2:mp 4"],
            ["1 5:dp 8:mp 4", "1 5:dp 2:mp 4"],
        ),
    ],
)
def test_a_split_is_kept(op, operands, options, results):
    found = pk.spmd.infer(op, *operands, **options)
    assert found.answer.bytes == 0
    assert [(x.shape, x.sharding) for x in found.outputs] == [
        (x.shape, x.sharding) for x in results
    ]
    assert pk.spmd.verify(op, *operands, **options) == 1


def test_overlapping_windows_gather_their_dim():
    found = pk.spmd.infer("conv2d", split("1 1 8:mp 8"), split("1 1 3 3"))
    assert found.inputs[0].spec[2] is None


def test_an_activation_waits_for_the_sum():
    operands = split("2 64:mp"), split("64:mp 2"), split("2")
    found = pk.spmd.infer("fused_gemm_epilogue", *operands, activation="relu")
    assert [x.spec for x in found.inputs[:2]] == [(None, "mp"), ("mp", None)]
    assert [x.partial for x in found.answer.reductions] == [SUMMED]
    assert pk.spmd.verify("fused_gemm_epilogue", *operands, activation="relu") == 1


def test_boxes_are_pooled_where_their_images_are():
    boxes = pk.shard(np.float64([[0, 0, 3, 4], [1, 2, 5, 5], [2, 0, 4, 1]]), MESH, ("dp", None))
    arguments = split("3:mp 2 6 6"), boxes, np.array([1, 0, 2]), 2
    (result,) = pk.spmd.infer("roi_align", *arguments).outputs
    assert (result.spec[0], result.partial) == ("dp", SUMMED)
    assert pk.spmd.verify("roi_align", *arguments)
