"""Optimizers and loss scaling. They work element by element, under a few shared numbers."""

from collections.abc import Sequence
from typing import Any

from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("sgd")
def sgd(param: Any, grad: Any, rate: MetaTensor, master: Any, skip: MetaTensor | None) -> Factors:
    # It is linear, but a pending gradient must not leave the parameter pending.
    return Factors(["...", "...", _whole(rate), "...", _whole(skip)], ["..."])


@rule("adam", "adamw")
def adam(*operands: MetaTensor | None, **_: Any) -> Factors:
    step, rate, skip = map(_whole, (*operands[4:6], operands[-1]))
    return Factors([*["..."] * 4, step, rate, "...", "...", skip], ["..."])


@rule("check_finite_and_unscale")
def check_finite_and_unscale(grads: Sequence[MetaTensor], scale: MetaTensor) -> Factors:
    terms = _unrelated(grads)
    found = {factor: "any" for term in terms for factor in term}
    reduced: list[dict[str, str]] = [*({} for _ in grads), found]
    return Factors([*terms, _whole(scale)], [*terms, []], reduced=reduced, apart=True)


@rule("update_loss_scaling")
def update_loss_scaling(
    grads: Sequence[MetaTensor], found_infinite: MetaTensor, *state: MetaTensor, **_: Any
) -> Factors:
    terms, kept = _unrelated(grads), [*map(_whole, state)]
    return Factors([*terms, _whole(found_infinite), *kept], [*terms, *kept], apart=True)


def _whole(x: MetaTensor | None) -> list[None]:
    return [] if x is None else [None] * x.ndim


def _unrelated(arrays: Sequence[MetaTensor]) -> list[list[str]]:
    return [[f"{index}.{dim}" for dim in range(x.ndim)] for index, x in enumerate(arrays)]
