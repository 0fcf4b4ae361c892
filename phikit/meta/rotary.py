"""Shapes and dtypes of rotary position embeddings."""

import math
from typing import Any

from phikit.errors import ArgumentError, RangeError, ShapeError
from phikit.meta.arguments import as_float, as_integer, check_integers, check_rank, same_size
from phikit.meta.linalg import promoted
from phikit.meta.tensor import Checked, MetaTensor, as_flag


def fused_rotary_position_embedding(
    q: MetaTensor,
    k: MetaTensor | None,
    v: MetaTensor | None,
    sin: MetaTensor | None,
    cos: MetaTensor | None,
    position_ids: MetaTensor | None,
    use_neox_rotary_style: Any,
    time_major: Any,
    rotary_emb_base: Any,
    first_position: Any,
) -> Checked:
    given = {name: x for name, x in {"q": q, "k": k, "v": v}.items() if x is not None}
    for name, x in given.items():
        check_rank(name, x, 4, 4)
    outer, inner, depth = (same_size({n: (x, dim) for n, x in given.items()}) for dim in (0, 1, 3))
    if depth is not None and depth % 2:
        raise ShapeError(f"argument 'q' is {q}, expected a last dim of even size")
    time_major = as_flag(time_major, "time_major")
    batch, length = (inner, outer) if time_major else (outer, inner)
    first = as_integer(first_position, "first_position", least=0)
    if not 0 < (base := as_float(rotary_emb_base, "rotary_emb_base")) < math.inf:
        raise RangeError(f"argument 'rotary_emb_base' is {base}, expected a positive number")

    if position_ids is not None:
        if first:
            raise ArgumentError(
                "arguments 'position_ids' and 'first_position' are both given, expected one of them"
            )
        check_rank("position_ids", position_ids, 2, 2)
        check_integers("position_ids", position_ids)
        same_size({"q": (q, int(not time_major)), "position_ids": (position_ids, 1)})
        if batch is not None and position_ids.shape[0] != 1:
            same_size({"q": (q, int(time_major)), "position_ids": (position_ids, 0)})
    if sin is not None and cos is not None:
        _check_tables(q, sin, cos, first + (length or 0) if position_ids is None else 0)
    elif sin is not cos:
        raise ArgumentError(
            "one of the arguments 'sin' and 'cos' is None, expected both or neither"
        )

    _, casts = promoted({**given, "sin": sin, "cos": cos}, "f")
    results = tuple(
        MetaTensor.trusted((outer, inner, x.shape[2], depth), x.dtype) for x in given.values()
    )
    attributes = {
        "use_neox_rotary_style": as_flag(use_neox_rotary_style, "use_neox_rotary_style"),
        "time_major": time_major,
        "rotary_emb_base": base,
        "first_position": first,
    }
    return Checked(results if len(results) > 1 else results[0], attributes, casts)


def _check_tables(q: MetaTensor, sin: MetaTensor, cos: MetaTensor, needed: int) -> None:
    for name, table in (("sin", sin), ("cos", cos)):
        if table.ndim != 2 and (table.ndim != 4 or not {*table.shape[::2]} <= {1, None}):
            raise ShapeError(
                f"argument '{name}' is {table}, "
                "expected (positions, head_dim) or (1, positions, 1, head_dim)"
            )
    same_size({"q": (q, 3), "sin": (sin, -1), "cos": (cos, -1)})
    rows = same_size({"sin": (sin, sin.ndim // 4), "cos": (cos, cos.ndim // 4)})
    if rows is not None and rows < needed:
        raise ShapeError(f"argument 'sin' is {sin}, expected {needed} positions or more for q: {q}")
