"""Mixture-of-experts dispatch and combine."""

__all__: list[str] = []
