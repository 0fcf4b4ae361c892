"""Convolutions and pooling of regions."""

__all__: list[str] = []
