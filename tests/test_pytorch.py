"""PyTorch's CPU tensors go in without a copy, and tensors come out."""

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, DeviceError, DTypeError, OutputError
from tests.samples import DTYPES

torch = pytest.importorskip("torch")


def whole_numbers(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    real, imag = torch.randint(-3, 4, (2, *shape), generator=generator)
    return (real + 1j * imag if dtype.is_complex else real).to(dtype)


def assert_same(got, expected):
    assert type(got) is torch.Tensor
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", DTYPES)
def test_pytorchs_dtypes_are_understood(name):
    x = torch.empty(0, dtype=getattr(torch, name))
    assert pk.add(x, x).dtype == x.dtype
    assert pk.MetaTensor((), x.dtype).dtype == np.dtype(name)


@pytest.mark.parametrize("name", ["int64", "float8_e4m3fn", "float8_e5m2", "bfloat16", "float32"])
def test_values(name):
    x = whole_numbers(37, 301, dtype=getattr(torch, name))
    assert_same(pk.multiply(x, x), (x.double() * x.double()).to(x.dtype))
    assert_same(pk.sum(x, 1), x.double().sum(1).to(x.dtype))


def test_views_keep_their_memory_order():
    x = whole_numbers(2, 20, 5, 6).to(memory_format=torch.channels_last)
    bias = whole_numbers(20, 1, 1).expand(20, 5, 6)
    result = pk.add(x, bias)
    assert_same(result, x + bias)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert_same(pk.sum(x[1:, ::3], (0, 2)), x[1:, ::3].sum((0, 2)))


def test_a_result_without_dims_is_still_a_tensor():
    assert_same(pk.sum(torch.ones(100), dtype=torch.float64), torch.tensor(100.0).double())
    assert_same(pk.sum(torch.ones(0)), torch.tensor(0.0))


def test_the_first_array_decides_the_kind_of_the_result():
    x = whole_numbers(40)
    assert_same(pk.add(x, x.numpy()), x + x)
    assert_same(pk.add(2, x), 2 + x)
    assert_same(pk.add(list(x.numpy()), x), x + x)
    assert type(pk.add(x.numpy(), x)) is np.ndarray


def test_lazy_conjugate_and_negative_views():
    z = whole_numbers(3, 40, dtype=torch.complex64)
    conjugate, negative = z.conj(), z.conj().imag
    assert conjugate.is_conj() and negative.is_neg()
    assert_same(pk.multiply(z, z), z * z)
    assert_same(pk.multiply(conjugate, z), conjugate * z)
    assert_same(pk.sum(conjugate, 1), conjugate.sum(1))
    assert_same(pk.add(negative, z.real), z.real - z.imag)
    assert_same(pk.max(negative, 1), negative.amax(1))


def test_lazy_views_as_out():
    z = whole_numbers(40, dtype=torch.complex64)
    out = z.clone()
    pk.add(out, z, out=out.conj())
    assert_same(out, (z + z).conj())
    pk.add(z.real, z.real, out=out.conj().imag)
    assert_same(out.imag, -2 * z.real)


def test_out_bumps_the_version_counter_so_that_autograd_notices():
    weights, saved = torch.ones(40, requires_grad=True), torch.ones(40)
    loss = (weights * saved).sum()
    for _ in range(2):
        before = saved._version
        assert pk.add(saved, saved, out=saved) is saved
        assert saved._version > before
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_reading_leaves_the_version_counter_alone():
    x = torch.ones(40)
    pk.add(x, x)
    assert x._version == 0


def test_a_tensor_that_requires_grad_is_refused_while_grad_mode_is_on():
    plain, parameter = torch.ones(40), torch.nn.Parameter(torch.ones(40))
    with torch.no_grad():
        assert_same(pk.add(plain, parameter), plain + plain)
    with pytest.raises(ArgumentError, match=r"^add: argument 'y' requires grad.*y\.detach\(\)"):
        pk.add(plain, parameter)
    with pytest.raises(ArgumentError, match=r"^add: argument 'out' requires grad"):
        pk.add(plain, plain, out=parameter)
    assert_same(parameter.detach(), plain)


def test_an_inference_tensor_is_only_written_in_inference_mode():
    with torch.inference_mode():
        x = torch.ones(40)
        pk.add(x, x, out=x)
    assert_same(pk.add(x, x), torch.full((40,), 4.0))
    with pytest.raises(OutputError, match="argument 'out' is read-only"):
        pk.add(x, x, out=x)


def test_an_expanded_out_is_refused():
    with pytest.raises(OutputError, match="its elements may overlap"):
        pk.add(torch.ones(3), 1, out=torch.zeros(1).expand(3))


@pytest.mark.parametrize(
    "make, kind, message",
    [
        (lambda: torch.ones(3, device="meta"), DeviceError, "is on meta, expected cpu or cuda"),
        (lambda: torch.ones(3).to_sparse(), ArgumentError, "is a sparse, nested or wrapper"),
        (
            lambda: torch.empty(3, dtype=torch.float8_e4m3fnuz),
            DTypeError,
            "has dtype float8_e4m3fnuz",
        ),
    ],
)
def test_unsupported_tensor(make, kind, message):
    with pytest.raises(kind, match=f"^sum: argument 'x' {message}"):
        pk.sum(make())
