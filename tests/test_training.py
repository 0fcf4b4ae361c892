"""Optimizers and loss scaling over many steps, at their edges, and in place."""

import inspect

import ml_dtypes
import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import (
    ArgumentError,
    BoundsError,
    DTypeError,
    OutputError,
    RangeError,
    ShapeError,
    TraceError,
)
from tests.examples import calls_of, listed
from tests.samples import random_values
from tests.test_examples import as_tensor, assert_agree, described

PARAM, GRAD = random_values("float32", 64), random_values("float32", 64, 1)


def fresh_state():
    return PARAM.copy(), np.zeros_like(PARAM), np.zeros_like(PARAM)


@pytest.mark.parametrize("name", ["Adam", pytest.param("AdamW", marks=pytest.mark.exhaustive)])
def test_many_steps_follow_pytorch_with_its_defaults(name):
    (param, mean, square), theirs = fresh_state(), torch.tensor(PARAM, dtype=torch.float64)
    moments = [torch.zeros_like(theirs)], [torch.zeros_like(theirs)], [], [torch.tensor(0.0)]
    defaults = inspect.signature(getattr(torch.optim, name)).parameters
    options = {key: defaults[key].default for key in ("lr", "eps", "weight_decay", "amsgrad")}
    options["beta1"], options["beta2"] = defaults["betas"].default
    for step in range(1, 30):
        grad = random_values("float32", 64, step)
        getattr(pk, f"{name.lower()}_")(param, grad, mean, square, step)
        by_torch = getattr(torch.optim._functional, name.lower())
        by_torch([theirs], [torch.tensor(grad).double()], *moments, maximize=False, **options)
    np.testing.assert_allclose(param, theirs, rtol=2e-6, atol=1e-7)


def test_a_master_copy_keeps_steps_that_bfloat16_would_lose():
    param, grad = np.ones((2, 64), ml_dtypes.bfloat16)
    master = np.ones(64, "float32")
    for _ in range(64):
        pk.sgd_(param, grad, 2**-10, master)
    assert set(param.tolist()) == set(master.tolist()) == {1 - 2**-4}


def test_a_skipped_step_ignores_its_gradient():
    param, mean, square = fresh_state()
    results = pk.adam(param, GRAD * np.nan, mean, square, 1, skip_update=True)
    np.testing.assert_array_equal(results, fresh_state())


@pytest.mark.parametrize(("value", "scale"), [(1, 2), (np.inf, 2), (np.nan, 2), (3e38, 0.5)])
def test_any_gradient_that_is_not_finite_is_found(value, scale):
    grads = [GRAD.copy(), GRAD.copy(), GRAD[:0]]
    grads[1][-1] = value
    *results, found = pk.check_finite_and_unscale_(grads, scale)
    assert found == (value != 1)
    assert all(result is grad for result, grad in zip(results, grads, strict=True))
    np.testing.assert_array_equal(grads[0], GRAD / scale)


def test_no_gradients_are_all_finite():
    assert pk.check_finite_and_unscale_([], 2.0) == (False,)


@pytest.mark.parametrize(
    ("start", "bad_steps", "scales"),
    [
        (8, [0, 0, 0, 1, 0, 0, 1, 1, 1, 1], [8, 16, 16, 16, 16, 32, 32, 16, 16, 8]),
        (2**127, [0, 0], [2**127] * 2),
        (1.5, [1, 1, 1, 1], [1.5, 1, 1, 1]),
    ],
)
def test_the_scale_follows_runs_of_good_and_bad_steps(start, bad_steps, scales):
    state = np.array(start, "float32"), np.array(0), np.array(0)
    for is_bad, scale in zip(bad_steps, scales, strict=True):
        pk.update_loss_scaling_([], is_bad, *state, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
        assert state[0] == scale


@pytest.mark.exhaustive
@pytest.mark.parametrize("held", [np.copy, as_tensor, described])
@pytest.mark.parametrize(
    "op", ["sgd", "adam", "adamw", "check_finite_and_unscale", "update_loss_scaling"]
)
def test_in_place_forms_return_their_arguments_with_the_new_values(op, held):
    for call in calls_of(op, 3):
        arguments, options = call.with_arrays(held)
        expected = listed(getattr(pk, op)(*arguments, **options))
        results = listed(getattr(pk, f"{op}_")(*arguments, **options))
        given = {id(x) for each in arguments for x in listed(each)}
        assert sum(id(x) not in given for x in results) == (op == "check_finite_and_unscale")
        if held is described:
            assert results == expected
        else:
            assert_agree(results, expected)


def test_state_may_be_interleaved_in_one_buffer():
    buffer = np.stack(fresh_state(), 1)
    param, mean, square = buffer.T
    expected = pk.adam(param, GRAD, mean, square, 1)
    pk.adam_(param, GRAD, mean, square, 1)
    np.testing.assert_array_equal(buffer.T, expected)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda _: np.frombuffer(bytes(256), "float32"), OutputError, "'moment2' is read-only"),
        (lambda buffer: buffer[:64], OutputError, "'moment2' shares memory with 'moment1'"),
        (lambda buffer: buffer[63:127], OutputError, "'moment2' shares memory with 'moment1'"),
        (lambda _: [np.float32(0)] * 64, ArgumentError, "'moment2' is of type list"),
    ],
)
def test_nothing_is_written_unless_all_can_be(spoil, error, message):
    param, buffer = PARAM.copy(), np.zeros(128, "float32")
    with pytest.raises(error, match=f"^adam_: argument {message}"):
        pk.adam_(param, GRAD, buffer[:64], spoil(buffer), 1)
    np.testing.assert_array_equal(param, PARAM)
    assert not buffer.any()


def test_a_fused_function_cannot_update_in_place():
    with pytest.raises(TraceError, match=r"^sgd_: argument 'param'"):
        pk.fuse(lambda param, grad: pk.sgd_(param, grad))(PARAM.copy(), GRAD)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"step": 0}, BoundsError, "'step' is 0"),
        ({"learning_rate": np.nan}, BoundsError, "'learning_rate' is nan"),
        ({"learning_rate": [0.1, 0.2]}, ShapeError, "'learning_rate' .* expected one element"),
        ({"grad": GRAD[:1]}, ShapeError, "'grad' has size 1 in dim 0, expected 64"),
        ({"grad": 1.0}, ArgumentError, "'grad' is a Python number"),
        ({"moment1": np.zeros(64, int)}, DTypeError, "'moment1' has dtype int64"),
        ({"beta2": 1}, RangeError, "'beta2' is 1.0, expected at least 0 and under 1"),
        ({"epsilon": -1}, RangeError, "'epsilon' is -1.0"),
    ],
)
def test_errors_of_a_step(change, error, message):
    state = dict(zip(("param", "moment1", "moment2"), fresh_state(), strict=True))
    with pytest.raises(error, match=f"^adamw_: argument {message}"):
        pk.adamw_(**{**state, "grad": GRAD, "step": 1, **change})


def test_errors_of_loss_scaling():
    with pytest.raises(ArgumentError, match="'grads' is of type ndarray, expected a list"):
        pk.check_finite_and_unscale(GRAD, 2.0)
    with pytest.raises(DTypeError, match=r"'grads\[1\]' has dtype bool"):
        pk.check_finite_and_unscale([GRAD, GRAD > 0], 2.0)
    with pytest.raises(RangeError, match="'incr_every_n_steps' is 2000, expected at most 127"):
        pk.update_loss_scaling([], False, 8.0, np.int8(0), np.int8(0))
