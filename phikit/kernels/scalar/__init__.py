"""Each op's arithmetic, written once over `Lanes` for both backends."""

from phikit.kernels.scalar import (
    activations,
    algebra,
    arithmetic,
    division,
    exponential,
    hyperbolic,
    logarithm,
    logic,
    power,
    random,
    sequences,
    special,
    trigonometry,
)

# Importing them fills the registry.
__all__ = [
    "activations",
    "algebra",
    "arithmetic",
    "division",
    "exponential",
    "hyperbolic",
    "logarithm",
    "logic",
    "power",
    "random",
    "sequences",
    "special",
    "trigonometry",
]
