"""A quick run of the fuzzer, and proof that it finds faults."""

import numpy as np
import pytest

import phikit as pk
from tests.fuzz import KINDS, check
from tests.samples import ELEMENTWISE


@pytest.mark.parametrize("theme", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_on_the_cpu(cpu, kind, theme):
    assert check(cpu, kind, theme, range(4 if kind == "sharded" else 40))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "library_op"])
def test_on_cuda(cuda_target, kind):
    assert check(cuda_target, kind, 0, range(2))


def test_one_wrong_element_in_a_thousand_is_found(cpu, request):
    def nearly_right(op):
        def kernel(x, y, out):
            out[...] = getattr(np, op)(x, y)
            out.flat[999::1000] = 77

        return kernel

    for op in ELEMENTWISE:
        for layout in ("contiguous", "strided"):
            request.addfinalizer(pk.register_kernel(op, "cpu", layout, nearly_right(op)).remove)
    with pytest.raises(AssertionError, match=r"differ\. At .* got \S*77"):
        for theme in range(20):
            check(cpu, "arithmetic", theme, range(20))


@pytest.mark.parametrize("op", ["cumsum", "argsort"])
@pytest.mark.parametrize("axis", [0, -1])
def test_finding_a_0d_array_has_one_axis_to_scan(op, axis):
    x = np.array(3)
    np.testing.assert_array_equal(getattr(pk, op)(x, axis), getattr(np, op)(x, axis), strict=True)


@pytest.mark.parametrize(
    ("kind", "theme", "case"),
    [
        ("reduction", 113, 243),  # A complex sum of which one part is infinite.
        ("library_op", 154, 46),  # A product beyond float16.
        ("sharded", 122, 0),  # A scan of a 0-d array.
    ],
)
def test_cases_that_once_failed(cpu, kind, theme, case):
    assert check(cpu, kind, theme, [case])
