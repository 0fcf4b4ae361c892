"""A subclass of MetaTensor that has `intercept` takes over every kind of call."""

import numpy as np
import pytest

import phikit as pk
from phikit import dispatch

X = np.ones((3, 3), "float32")


class Taker(pk.MetaTensor):
    def intercept(self, caller, arguments):
        def plain(thing):
            if type(thing) is list:
                return [plain(each) for each in thing]
            return pk.MetaTensor(thing.shape, thing.dtype) if thing is self else thing

        return "taken", caller.run(*map(plain, arguments))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: pk.add(X, x),
        lambda x: pk.add(X, X, out=x),
        lambda x: pk.matmul(X, x),
        lambda x: pk.softmax(x),
        lambda x: pk.fuse(lambda a, *, b: a + b)(X, b=x),
    ],
)
def test_a_call_returns_what_intercept_does(call):
    for _ in range(2):
        assert call(Taker(X.shape, X.dtype)) == ("taken", pk.MetaTensor(X.shape, X.dtype))


class Spy(pk.MetaTensor):
    def intercept(self, caller, arguments):
        return arguments


def test_it_is_found_in_a_list_and_in_a_closure():
    spy = Spy(X.shape, X.dtype)
    assert pk.fuse(lambda a, others: a + others[0])(X, [spy])[1][0] is spy
    assert pk.fuse(lambda a: a + spy)(X)[0] is X


def test_fuse_can_be_reached_by_name_and_is_no_op():
    assert dispatch.by_name.fuse is pk.fuse
    assert "fuse" not in dispatch.functions
