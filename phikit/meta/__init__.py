"""Argument checks, result shapes and result dtypes, in plain Python and without any data."""

from phikit.meta.nullary import Unshaped, infer
from phikit.meta.tensor import Checked, Inference, MetaTensor, Number

__all__ = ["Checked", "Inference", "MetaTensor", "Number", "Unshaped", "infer"]
