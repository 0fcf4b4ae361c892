"""Ops that draw random values."""

__all__: list[str] = []
