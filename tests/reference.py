"""What each op should give, worked out without phikit, and how closely results must match."""

import ml_dtypes
import numpy as np

from tests.samples import COMPLEXES, FLOATS, INTEGERS, NARROW_FLOATS, complex_of

quietly = np.errstate(all="ignore")


def _parts(values):
    """Real and imaginary parts along a last dim, so that each is compared on its own."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def _widest(values):
    if values.dtype.kind == "c":
        return values.astype(np.clongdouble)
    is_narrow = values.dtype.name in NARROW_FLOATS
    return (values.astype(np.float32) if is_narrow else values).astype(np.longdouble)


def _rounded(values, dtype):
    return (values.astype(np.float64) if dtype.name in NARROW_FLOATS else values).astype(dtype)


def _assert_all(holds, got, expected, inputs=()):
    if not holds.all():
        at = tuple(np.argwhere(~holds)[0].tolist())
        given = [np.broadcast_to(each, got.shape)[at] for each in inputs]
        raise AssertionError(
            f"{np.count_nonzero(~holds)} of {holds.size} differ. At {at}, from {given}: "
            f"got {got[at]!r}, expected {expected[at]!r}"
        )


def _in_every_part(holds, values):
    return holds.all(-1) if values.dtype.kind == "c" else np.asarray(holds)


@quietly
def _is_identical(got, expected):
    a, b = _parts(got), _parts(expected)
    if a.dtype.name in FLOATS:
        same = (a == b) & (np.signbit(a) == np.signbit(b)) | (np.isnan(a) & np.isnan(b))
        return _in_every_part(same, got)
    # A bool is compared as its byte, which must be 0 or 1.
    return np.asarray(a.view(np.uint8) == b if a.dtype == bool else a == b)


def assert_identical(got, expected, inputs=()):
    """The same dtype, shape and bits, except that one NaN is as good as another."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    _assert_all(_is_identical(got, expected), got, expected, inputs)


@quietly
def assert_within(got, exact, error, dtype, inputs=()):
    """`got` is what some number within `error` of `exact` rounds to."""
    exact, dtype = np.asarray(exact), np.dtype(dtype)
    assert (got.dtype, got.shape) == (dtype, exact.shape)
    error = np.asarray(error * (1 + 1j) if dtype.kind == "c" else error)
    low, high = (_parts(_rounded(np.asarray(exact + each), dtype)) for each in (-error, error))
    is_close = _in_every_part((low <= _parts(got)) & (_parts(got) <= high), got)
    expected = _rounded(exact, dtype)
    is_edge = (exact == 0) & (error == 0) | ~np.isfinite(exact) | (expected != expected)
    _assert_all(np.where(is_edge, _is_identical(got, expected), is_close), got, expected, inputs)


def _working_info(dtype):
    return ml_dtypes.finfo(np.float32 if dtype.name in NARROW_FLOATS else dtype)


def elementwise_dtype(op, x, y):
    x, y = (type(e) if type(e) in (int, float, complex) else np.result_type(e) for e in (x, y))
    is_complex = "c" in (np.dtype(x).kind, np.dtype(y).kind)
    ufunc = np.divide if op == "remainder" and is_complex else getattr(np, op)
    return ufunc.resolve_dtypes((x, y, None))[-1]


@quietly
def assert_elementwise(op, got, x, y):
    """Check `op(x, y)`: bit for bit, except for float powers and complex products."""
    dtype = elementwise_dtype(op, x, y)
    x, y = inputs = np.broadcast_arrays(*(np.asarray(each).astype(dtype) for each in (x, y)))
    if dtype.name in COMPLEXES and op in ("multiply", "divide", "remainder", "pow"):
        _assert_complex(op, got, x, y)
    elif dtype.name in FLOATS and op == "pow":
        exact, info = np.power(_widest(x), _widest(y)), _working_info(dtype)
        ulp = np.spacing(np.minimum(abs(exact), info.max / 2).astype(info.dtype))
        assert_within(got, exact, np.where(exact == 0, 0, 2 * ulp), dtype, inputs)
    else:
        if dtype.name in NARROW_FLOATS:
            x, y = x.astype(np.float32), y.astype(np.float32)
        exact = {"maximum": _maximum, "minimum": _minimum, "pow": _integer_power}
        assert_identical(got, np.asarray(exact.get(op, getattr(np, op))(x, y), dtype), inputs)


def _maximum(x, y):
    """NumPy's, with +0 above -0."""
    if x.dtype.kind == "c":
        tie = complex_of(_maximum(x.real, y.real), _maximum(x.imag, y.imag), x.dtype)
        return np.where(x == y, tie, np.maximum(x, y))
    if x.dtype.kind == "f":
        return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))
    return np.maximum(x, y)


def _minimum(x, y):
    return -_maximum(-x, -y) if x.dtype.kind in "fc" else np.minimum(x, y)


def _integer_power(x, y):
    def power(base, exponent):
        if exponent < 0:
            return pow(base, -exponent, 2**64) if abs(base) == 1 else 0
        return pow(base, exponent, 2**64)

    powers = list(map(power, x.ravel().tolist(), y.ravel().tolist()))
    return np.array(powers, np.uint64).astype(x.dtype).reshape(x.shape)


def _assert_complex(op, got, x, y):
    """Finite results are held to the rounding errors of their formula, and the rest to NumPy."""
    wide_x, wide_y, eps = _widest(x), _widest(y), np.finfo(x.dtype).eps
    if op == "remainder":
        quotient = np.asarray(x / y)
        parts = [np.trunc(p + np.copysign(0.5, p)) for p in map(_widest, _parts(quotient).T)]
        nearest = complex_of(parts[0].T, parts[1].T, x.dtype)
        plain, exact = x - y * nearest, wide_x - wide_y * nearest
        error = 2 * eps * (abs(wide_x) + abs(wide_y * nearest))
    else:
        plain, exact = getattr(np, op)(x, y), getattr(np, op)(wide_x, wide_y)
        # The exponent magnifies any error in the logarithm.
        growth = abs(wide_y) * (1 + abs(np.log(wide_x))) if op == "pow" else 0
        error = 2 * eps * (1 + growth) * abs(exact) + np.finfo(x.dtype).smallest_subnormal
    is_ordinary = np.isfinite(x) & np.isfinite(y) & np.isfinite(plain) & np.isfinite(error)
    assert got.shape == x.shape
    got_there, *inputs = (np.asarray(each)[is_ordinary] for each in (got, x, y))
    assert_within(got_there, exact[is_ordinary], error[is_ordinary], x.dtype, inputs)
    is_edge = ~is_ordinary
    if op == "pow":  # NumPy leaves the other cases to the C library.
        is_whole = (y.imag == 0) & (y.real == np.trunc(y.real)) & (abs(y) < 100)
        is_edge &= is_whole | (x == 0)
    assert_identical(got[is_edge] + 0, plain[is_edge] + 0, (x[is_edge], y[is_edge]))


@quietly
def assert_reduction(op, got, x, axis=None, *, keepdims=False):
    """Check `op(x, axis)`: bit for bit, except for float sums and products."""
    where = {"axis": axis, "keepdims": keepdims}
    function, is_integer = getattr(np, op), x.dtype.name in ("bool", *INTEGERS)
    if op in ("max", "amax", "min", "amin") and x.dtype.name in FLOATS:
        # Among zeros, +0 is the larger, and NumPy does not promise that.
        wide, is_min = x.astype(np.float64), "min" in op
        best = function(wide, **where)
        has_best_zero = np.any((wide == 0) & (np.signbit(wide) == is_min), **where)
        zero = np.where(has_best_zero == is_min, -0.0, 0.0)
        assert_identical(got, np.where(best == 0, zero, best).astype(x.dtype))
    elif op not in ("sum", "nansum", "mean", "prod") or (is_integer and op != "mean"):
        assert_identical(got, function(x, **where))
    else:
        dtype, wide = np.dtype(np.float64) if is_integer else x.dtype, _widest(x)
        eps, count = float(_working_info(dtype).eps), x.size // max(got.size, 1)
        if op == "prod":
            exact = np.prod(wide, **where)
            error = 2 * count * eps * abs(exact)
        else:
            wide = np.where(np.isnan(wide), 0, wide) if op == "nansum" else wide
            # 8 eps is just under the 1e-6 that is promised for float32.
            exact, error = np.sum(wide, **where), 8 * eps * np.sum(abs(wide), **where)
            if op == "mean":
                exact, error = exact / count, error / count
            elif dtype.kind == "c":  # One part may be infinite and the other not.
                size = np.sum(abs(np.nan_to_num(wide, nan=0, posinf=0, neginf=0)), **where)
                error, part = 8 * eps * np.asarray(size)[..., None], got.real.dtype
                return assert_within(_parts(got), _parts(np.asarray(exact)), error, part)
        assert_within(got, exact, error, dtype)
