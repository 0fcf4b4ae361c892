"""Shapes and dtypes of attention."""

import math
from typing import Any

from phikit.dtypes import BOOL, INT64, compute_dtype, kind_of, name_of
from phikit.errors import DTypeError, RangeError, ShapeError
from phikit.meta.arguments import as_float, as_integers, check_integers, check_rank, same_size
from phikit.meta.linalg import promoted
from phikit.meta.random import place_of
from phikit.meta.tensor import Checked, MetaTensor, as_flag


def flash_attn(
    query: MetaTensor,
    key: MetaTensor,
    value: MetaTensor,
    attn_mask: MetaTensor | None,
    seed: MetaTensor | None,
    *attributes: Any,
) -> Checked:
    checked = _attention(query, key, value, *attributes)
    if attn_mask is None:
        return checked
    check_rank("attn_mask", attn_mask, 1, 4)
    if kind_of(attn_mask.dtype) not in "bf":
        raise DTypeError(
            f"argument 'attn_mask' has dtype {name_of(attn_mask.dtype)}, expected bool or floats"
        )
    scores = (query.shape[0], query.shape[2], query.shape[1], key.shape[1])
    if not all(map(_is_among, attn_mask.shape[::-1], [(1, size) for size in scores[::-1]])):
        raise ShapeError(
            f"argument 'attn_mask' is {attn_mask}, "
            f"expected it to broadcast to (batch, heads, queries, keys), which is {scores}"
        )
    dtype = BOOL if attn_mask.dtype == BOOL else checked.casts["query"]
    return checked._replace(casts={**checked.casts, "attn_mask": dtype})


def flashmask_attention(
    query: MetaTensor,
    key: MetaTensor,
    value: MetaTensor,
    startend_row_indices: MetaTensor | None,
    seed: MetaTensor | None,
    *attributes: Any,
) -> Checked:
    *shared, window = attributes
    checked, name = _attention(query, key, value, *shared), "startend_row_indices"
    window = None if window is None else as_integers(window, "window_size", count=2, least=0)
    if (indices := startend_row_indices) is not None:
        check_rank(name, indices, 4, 4)
        check_integers(name, indices)
        same_size({"key": (key, 1), name: (indices, 2)})
        batch, heads, _, count = indices.shape
        counts = (1, 2) if checked.attributes["causal"] else (2, 4)
        if not (
            _is_among(batch, (1, query.shape[0]))
            and _is_among(heads, (1, query.shape[2], key.shape[2]))
            and _is_among(count, counts)
        ):
            raise ShapeError(
                f"argument '{name}' is {indices}, expected (batch or 1, heads or key_heads or 1, "
                f"keys, {counts[0]} or {counts[1]})\n  query: {query}\n  key: {key}"
            )
    casts = {**checked.casts, name: INT64}
    return Checked(checked.results, {**checked.attributes, "window_size": window}, casts)


def _attention(
    query: MetaTensor,
    key: MetaTensor,
    value: MetaTensor,
    dropout: Any,
    causal: Any,
    training: Any,
    softmax_scale: Any,
    return_softmax_lse: Any,
    offsets: Any,
    global_shape: Any,
) -> Checked:
    operands = {"query": query, "key": key, "value": value}
    for name, x in operands.items():
        check_rank(name, x, 4, 4)
    batch = same_size({name: (x, 0) for name, x in operands.items()})
    same_size({"query": (query, 3), "key": (key, 3)})
    same_size({"key": (key, 1), "value": (value, 1)})
    _, queries, heads, _ = query.shape
    key_heads = same_size({"key": (key, 2), "value": (value, 2)})
    if heads and key_heads is not None and (not key_heads or heads % key_heads):
        raise ShapeError(
            f"argument 'key' has {key_heads} heads, expected a divisor of the {heads} of 'query'\n"
            f"  query: {query}\n  key: {key}"
        )
    if not 0 <= (dropout := as_float(dropout, "dropout")) <= 1:
        raise RangeError(f"argument 'dropout' is {dropout}, expected 0 to 1")
    if softmax_scale is not None:
        softmax_scale = as_float(softmax_scale, "softmax_scale")
        if not math.isfinite(softmax_scale):
            raise RangeError(f"argument 'softmax_scale' is {softmax_scale}, expected a finite one")
    place = place_of(query, None, offsets, global_shape)
    attributes = {
        "dropout": dropout if as_flag(training, "training") else 0.0,
        "causal": as_flag(causal, "causal"),
        "training": True,
        "softmax_scale": softmax_scale,
        "return_softmax_lse": as_flag(return_softmax_lse, "return_softmax_lse"),
        "offsets": place["offsets"],
        "global_shape": place["global_shape"],
    }
    dtype, casts = promoted(operands, "f")
    out = MetaTensor.trusted((batch, queries, heads, value.shape[3]), dtype)
    lse = MetaTensor.trusted((batch, heads, queries), compute_dtype(dtype))
    return Checked((out, lse) if return_softmax_lse else out, attributes, casts)


def _is_among(size: int | None, sizes: tuple[int | None, ...]) -> bool:
    return size is None or size in sizes or None in sizes
