"""What runs around the kernels: threads, shortcuts for repeated calls, and recycled results.

Each has a module that Python calls and, in `<name>_code`, the part that Numba compiles. The
compiled part is only imported when it is not in the disk cache.
"""
