"""Whether writing one view can change another, or itself."""

from phikit.arrays.operand import Operand, Spec


def may_overlap_itself(spec: Spec) -> bool:
    """False for every view made by slicing, transposing or reshaping."""
    if 0 in spec.shape:
        return False
    extent = spec.dtype.itemsize
    for step, size in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if size > 1 and step < extent:
            return True
        extent += step * (size - 1)
    return False


def is_gapless(spec: Spec) -> bool:
    """Whether the elements fill one stretch of memory that starts at the pointer."""
    nbytes = spec.size * spec.dtype.itemsize
    return spec.byte_range() == (0, nbytes) and not may_overlap_itself(spec)


def may_overlap(x: Operand, y: Operand) -> bool:
    """Whether the stretches of memory that the two span have a byte in common."""
    (x_low, x_high), (y_low, y_high) = x.spec.byte_range(), y.spec.byte_range()
    return x.pointer + x_low < y.pointer + y_high and y.pointer + y_low < x.pointer + x_high
