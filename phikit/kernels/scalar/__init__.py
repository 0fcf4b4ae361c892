"""Each op's arithmetic, written once over `Lanes` for both backends."""

from phikit.kernels.scalar import algebra, arithmetic, division, elementary, logic, power

# Importing them fills the registry.
__all__ = ["algebra", "arithmetic", "division", "elementary", "logic", "power"]
