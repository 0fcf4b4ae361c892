"""Sorting, searching and scans."""

__all__: list[str] = []
