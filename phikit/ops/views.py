"""Ops that give another view of the same elements."""

__all__: list[str] = []
