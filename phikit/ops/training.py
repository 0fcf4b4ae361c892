"""Optimizers and loss scaling."""

__all__: list[str] = []
