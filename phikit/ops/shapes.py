"""Ops that rearrange elements into new arrays."""

__all__: list[str] = []
