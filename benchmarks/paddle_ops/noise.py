"""Dropout."""

import phikit as pk
from benchmarks.paddle_ops import translates


@translates("dropout")
def dropout(x, seed_tensor=None, *, p, is_test, mode):
    return pk.dropout(x, p, not is_test, mode=mode, return_mask=True)


@translates("fused_dropout_add")
def fused_dropout_add(x, y, seed_tensor=None, *, p, is_test, mode):
    return pk.fused_dropout_add(x, y, p, not is_test, mode=mode), None
