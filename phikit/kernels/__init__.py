"""The kernels: arithmetic and layout planning written once, and the loops of each backend."""
