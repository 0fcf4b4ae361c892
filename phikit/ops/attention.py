"""Attention and rotary embeddings."""

__all__: list[str] = []
