"""Ops that read and write elements by index."""

__all__: list[str] = []
