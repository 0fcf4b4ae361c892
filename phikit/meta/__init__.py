"""Argument checks, result shapes and result dtypes, in plain Python and without any data."""

from phikit.meta.tensor import Inference, MetaTensor, Number

__all__ = ["Inference", "MetaTensor", "Number"]
