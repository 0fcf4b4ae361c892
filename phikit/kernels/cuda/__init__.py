"""The CUDA backend. Planning is plain Python; Numba loads only when a kernel must be compiled."""
