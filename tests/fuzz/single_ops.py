"""Themes of one op each."""

import ml_dtypes
import numpy as np

import phikit as pk
from phikit import dispatch
from tests import reference
from tests.examples import EXAMPLES, listed
from tests.fuzz.arrays import MARGIN, Draw, native
from tests.pointwise_reference import EXACT, exact_and_ulp
from tests.samples import COMPLEXES, DTYPES, ELEMENTWISE, FLOATS, INTEGERS, REDUCTIONS
from tests.test_examples import assert_agree, widened

_REAL = [name for name in DTYPES if name not in COMPLEXES]
_NUMPY_DTYPES = [name for name in DTYPES if np.dtype(name).type.__module__ == "numpy"]
_BITS = ["bool", *INTEGERS]

_EXACTLY = {
    "equal": (np.equal, _NUMPY_DTYPES),
    "not_equal": (np.not_equal, _NUMPY_DTYPES),
    "less_than": (np.less, _NUMPY_DTYPES),
    "greater_equal": (np.greater_equal, _NUMPY_DTYPES),
    **{op: (getattr(np, op), DTYPES) for op in ("logical_and", "logical_or", "logical_xor")},
    **{op: (getattr(np, op), DTYPES) for op in ("logical_not", "isnan", "isinf", "isfinite")},
    **{op: (getattr(np, op), _BITS) for op in ("bitwise_and", "bitwise_xor", "bitwise_not")},
    **{op: (getattr(np, op), FLOATS) for op in ("floor", "ceil", "trunc", "sqrt", "reciprocal")},
    **{op: (getattr(np, op), _REAL[1:]) for op in ("abs", "negative", "square")},
}
"""Ops that have NumPy's bits, and on which dtypes."""


class _Operands:
    """The operands of a theme. All but the first may be broadcast, or be Python numbers."""

    def __init__(self, draw, dtypes, *, rank=None, flavour="any", most=1500):
        self.rank = draw.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]) if rank is None else rank
        self.dtypes, self.flavour, self.shape_of = dtypes, flavour, draw.sizes(self.rank, most)
        self.spans = [[True] * self.rank]
        for _ in dtypes[1:]:
            spans = [draw.random() < 0.8 for _ in range(self.rank)]
            self.spans.append(spans[draw.choice([0, 0, draw.randint(0, self.rank)]) :])
        self.holdings = [draw.holding(len(spans)) for spans in self.spans]

    def values(self, draw):
        shape = self.shape_of(draw)
        shapes = [
            [n if spans else 1 for n, spans in zip(shape[self.rank - len(own) :], own, strict=True)]
            for own in self.spans
        ]
        return [draw.values(*each, self.flavour) for each in zip(shapes, self.dtypes, strict=True)]

    def placed(self, target, values):
        pairs = zip(self.holdings, values, strict=True)
        return [each.hold(target, x) if isinstance(x, np.ndarray) else x for each, x in pairs]


class _Destination:
    """Where a theme's result goes: to new memory, to an `out` apart, or over the first operand."""

    def __init__(self, target, draw, rank, result_rank):
        self.target, self.place = target, draw.choice([None, None, "apart", "same", "shifted"])
        self.holding = draw.holding(rank if self.place in ("same", "shifted") else result_rank)
        self.is_flipped = self.place == "shifted" and draw.flag()
        if self.place == "shifted":
            self.holding = self.holding._replace(margin=MARGIN)

    def run(self, draw, call, first, placed):
        """The result of `call(*placed)`, which is to write to nothing else."""
        target, holding = self.target, self.holding
        if self.place is None:
            results = [target.get(call(*placed)) for _ in range(draw.choice([1, 1, 1, 4]))]
            for again in results[1:]:  # Compiled code replays those.
                reference.assert_identical(again, results[0])
            return results[0]
        made = call(pk.MetaTensor.like(first), *map(_described, placed[1:]))
        if self.place == "apart":
            shape, parent = made.shape, holding.parent(made.shape, made.dtype)
            key = holding.key(shape)
        elif made.dtype == first.dtype and made.ndim == first.ndim:
            parent, shape = holding.parent(first.shape, first.dtype), made.shape
            parent[holding.key(first.shape)] = first
            shifts = [draw.randint(-MARGIN, MARGIN) * (self.place == "shifted") for _ in shape]
            steps = [-step if self.is_flipped else step for step in holding.steps]
            key = holding._replace(steps=steps).key(shape, shifts)
        else:
            return target.get(call(*placed))
        if parent[key].shape != shape:  # The result of an empty operand does not fit into it.
            return target.get(call(*placed))
        there = target.put(parent)
        if self.place != "apart":
            placed = [there[holding.key(first.shape)], *placed[1:]]
        out = there[key]
        assert call(*placed, out=out) is out
        after = target.get(there)
        parent[key] = after[key]
        assert after.tobytes() == parent.tobytes(), "something beside `out` was written"
        return native(after[key])


def _described(x):
    return pk.MetaTensor.like(x) if hasattr(x, "shape") else x


def _pointwise_theme(target, draw, call, dtypes, judge, has_number=False):
    operands = _Operands(draw, dtypes)
    destination = _Destination(target, draw, operands.rank, operands.rank)

    def check(draw):
        values = operands.values(draw)
        if has_number:
            values[1] = draw.choice([0, 1, 2, 3, 100])
        got = destination.run(draw, call, values[0], operands.placed(target, values))
        judge(got, *values)

    return check


def arithmetic(target, draw):
    op, first = draw.choice(ELEMENTWISE), draw.choice(DTYPES)
    dtypes = first, draw.choice([first, first, draw.choice(DTYPES)])
    try:
        reference.elementwise_dtype(op, *map(np.dtype, dtypes))
    except TypeError:
        return arithmetic(target, draw)

    def judge(got, x, y):
        if op == "pow" and np.size(y) == 1 and np.all(y == 0.5):
            return  # That is a square root, which differs from a power at -0 and -inf.
        reference.assert_elementwise(op, got, x, y)

    return _pointwise_theme(target, draw, getattr(pk, op), dtypes, judge, draw.random() < 0.15)


def pointwise(target, draw):
    if draw.flag():
        op = draw.choice([*_EXACTLY])
        answer, names = _EXACTLY[op]
        dtypes = [draw.choice(names)] * answer.nin
        if answer.nin == 2 and names is _NUMPY_DTYPES and draw.flag():
            dtypes[1] = draw.choice(names)

        def judge_bits(got, *values):
            reference.assert_identical(got, answer(*values), values)

        return _pointwise_theme(target, draw, getattr(pk, op), dtypes, judge_bits)

    name = draw.choice([*EXACT])
    op, options = getattr(pk, EXACT[name].op or name), EXACT[name].options

    def call(x, **out):
        return op(x, **options, **out)

    def judge(got, x):
        exact, ulp = exact_and_ulp(name, np.atleast_1d(x))
        error = EXACT[name].ulps * ulp
        reference.assert_within(np.atleast_1d(got) + 0, exact + 0, error, x.dtype, [x])

    # In float64 the reference for these is mpmath, which is too slow.
    is_special = name in ("erf", "erfinv", "lgamma", "digamma", "gelu")
    dtype = draw.choice(FLOATS[:-1] if is_special else FLOATS)
    return _pointwise_theme(target, draw, call, [dtype], judge)


def reduction(target, draw):
    op, dtype = draw.choice([*REDUCTIONS, "argmax", "argmin"]), draw.choice(DTYPES)
    is_rounded = op in ("sum", "nansum", "mean", "prod") and dtype not in _BITS
    operands = _Operands(draw, [dtype], flavour="tame" if is_rounded else "any", most=3000)
    rank, keepdims = operands.rank, draw.flag()
    axis = tuple(dim - rank * draw.flag() for dim in range(rank) if draw.flag())
    axis = draw.choice([None, axis, axis, axis])
    if op.startswith("arg"):
        axis = axis[0] if axis else None
    kept = rank if keepdims else 0 if axis is None else rank - np.size(axis)
    destination = _Destination(target, draw, rank, kept)

    def call(x, **out):
        return getattr(pk, op)(x, axis, keepdims=keepdims, **out)

    def check(draw):
        [x] = operands.values(draw)
        if is_rounded:
            x = _without_open_cases(op, x)
        try:
            getattr(np, op)(np.empty(x.shape, bool), axis)
        except ValueError:
            return _assert_refused(call, *operands.placed(target, [x]))
        got = destination.run(draw, call, x, operands.placed(target, [x]))
        if op.startswith("arg") and dtype in FLOATS:
            x = x.astype(np.float64)
        elif op[-3:] in ("max", "min") and dtype in COMPLEXES and not op.startswith("arg"):
            # Which of several NaNs, or of several zeros, is left open.
            expected = getattr(np, op)(x, axis, keepdims=keepdims)
            return np.testing.assert_array_equal(got, expected, strict=True)
        return reference.assert_reduction(op, got, x, axis, keepdims=keepdims)

    return check


def _without_open_cases(op, x):
    """What docs/values.md leaves open: overflow on the way, and complex products of infinities."""
    wide = x.astype(np.complex128)
    if x.dtype.kind == "c" and op in ("prod", "mean"):
        wide = np.where(np.isfinite(wide), wide, 1)
    if op == "prod":
        size, step = abs(wide), float(ml_dtypes.finfo(x.dtype).eps)
        is_plain = np.isfinite(size) & (size != 0)
        nearly_one = (1 + np.floor(size * 64) % 2 * step * (step < 1e-3)) / size
        wide = np.where(is_plain, wide * nearly_one, wide if x.dtype.kind != "c" else 1)
    return np.asarray(wide if x.dtype.kind == "c" else wide.real).astype(x.dtype)


def _assert_refused(call, *arguments):
    try:
        call(*arguments)
    except pk.errors.ShapeError:
        return
    raise AssertionError("NumPy refuses this call")


def library_op(target, draw):
    """An op's own examples, on arrays that are held in any way."""
    op = draw.choice([op for op in EXAMPLES if EXAMPLES[op].on_data is None and op in dispatch.ops])
    dtype = draw.choice(EXAMPLES[op].dtypes)

    def check(draw):
        call = EXAMPLES[op].draw(Draw(draw.random(), dtype))
        arguments, options = call.with_arrays(lambda x: draw.holding(x.ndim).hold(target, x))
        pk.seed(7)
        results = listed(getattr(pk, op)(*arguments, **options))
        assert_agree(results, listed(call.answer(*call.with_arrays(widened)[0])))

    return check
