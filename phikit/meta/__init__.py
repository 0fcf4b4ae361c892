"""Argument checks, result shapes and result dtypes, in plain Python and without any data."""

from phikit.meta.tensor import Checked, Inference, MetaTensor, Number

__all__ = ["Checked", "Inference", "MetaTensor", "Number"]
