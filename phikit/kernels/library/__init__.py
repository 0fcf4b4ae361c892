"""Kernels that stand on NumPy, or on CuPy for a GPU. Each is written once, for both.

A kernel is `kernel(xp, *operands, **attributes)`, where `xp` is the one library or the other. The
operands are its arrays, in native byte order but of any strides, and are only read. The results
are new arrays that share no memory with them.
"""
