"""The CPU backend: Numba loops over explicit vectors, run on a pool of threads."""
