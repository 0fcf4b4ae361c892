"""Each op's arithmetic, written once over `Lanes` for both backends."""

from phikit.kernels.scalar import arithmetic, division, power

__all__ = ["arithmetic", "division", "power"]  # Importing them fills the registry.
