"""roi_align: each bin is a weighted sum of pixels, gathered with all their channels at once."""

from typing import Any

import numpy as np

from phikit.errors import BoundsError
from phikit.kernels.library.bounds import within
from phikit.kernels.library.formulas import blocks

_SCRATCH = 1 << 18
"""The elements that are gathered at a time, unless one bin needs more."""


@np.errstate(all="ignore")
def roi_align(
    xp: Any,
    x: Any,
    boxes: Any,
    boxes_num: Any,
    output_size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    part: tuple[int, int, int] | None,
) -> Any:
    first_image, first_box, total = part or (0, 0, len(boxes))
    owners = _owners(xp, boxes_num, total)[first_box : first_box + len(boxes)] - first_image
    corners = boxes[:, ::-1] * spatial_scale - (0.5 if aligned else 0)
    starts, extents = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    if not (is_finite := xp.isfinite(extents).all(axis=1)).all():
        box = boxes[int(is_finite.argmin())].tolist()
        raise BoundsError(f"argument 'boxes' holds {box}, expected finite coordinates")
    channels, sizes = x.shape[1], x.shape[2:]
    out = xp.zeros((len(boxes), channels, *output_size), x.dtype)
    if not out.size:
        return out

    widths = (extents if aligned else xp.maximum(extents, 1)) / xp.asarray(output_size)
    if sampling_ratio:
        samples = taken = xp.full(widths.shape, sampling_ratio)
    else:
        samples = xp.maximum(xp.ceil(widths), 0)
        # These lie over half a pixel apart, so however large a bin is, only so many hit the image.
        taken = xp.minimum(samples, 2 * xp.asarray(sizes) + 6).astype("int64")
    if part:
        taken = taken * ((owners >= 0) & (owners < len(x)))[:, None]
    pixels = x.transpose(0, 2, 3, 1)
    if 4 * int(taken.prod(axis=1).sum()) * out[0, 0].size > x[:, 0].size:
        pixels = xp.ascontiguousarray(pixels)

    base = int(taken.max()) + 1
    kinds = taken[:, 0] * base + taken[:, 1]
    for kind in map(int, xp.unique(kinds)):
        counts, alike = divmod(kind, base), xp.flatnonzero(kinds == kind)
        if 0 in counts:
            continue
        most = _SCRATCH // (4 * counts[0] * counts[1] * channels)
        for some, *bins in blocks((len(alike), *output_size), most):
            chosen = alike[some]
            (rows, down), (columns, across) = (
                _taps(xp, starts[chosen, dim], widths[chosen, dim], samples[chosen, dim], *along)
                for dim, along in enumerate(zip(bins, counts, sizes, strict=True))
            )
            # Dims: box, bin down, bin across, tap down, tap across, and for pixels the channel.
            at = owners[chosen, None, None, None, None]
            gathered = pixels[at, rows[:, :, None, :, None], columns[:, None, :, None, :]]
            weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).astype(x.dtype)
            shape = gathered.shape[:3]
            means = weights.reshape(*shape, 1, -1) @ gathered.reshape(*shape, -1, channels)
            out[chosen, :, bins[0], bins[1]] = means[:, :, :, 0].transpose(0, 3, 1, 2)
    return out


def _owners(xp: Any, boxes_num: Any, count: int) -> Any:
    """The image that each box is in."""
    ends = within(xp, boxes_num, count + 1, "boxes_num").cumsum()
    if (total := int(ends[-1]) if ends.size else 0) != count:
        raise BoundsError(f"argument 'boxes_num' adds up to {total}, expected the {count} boxes")
    return xp.searchsorted(ends, xp.arange(count), side="right")


def _taps(
    xp: Any, start: Any, width: Any, samples: Any, bins: slice, count: int, size: int
) -> tuple[Any, Any]:
    """Along one dim, the pixels around `count` samples, and their weights, as (box, bin, tap)."""
    start, width, samples = (each[:, None, None] for each in (start, width, samples))
    edges, step = start + xp.arange(bins.start, bins.stop)[:, None] * width, width / samples
    skipped = xp.minimum(xp.maximum(xp.floor((-1 - edges) / step) - 1, 0), samples - count)
    at = edges + (xp.where(samples > count, skipped, 0) + xp.arange(count) + 0.5) * step
    share = ((at >= -1) & (at <= size)) / samples
    at = xp.minimum(xp.maximum(at, 0), size - 1)
    low = at.astype("int64")
    high_share = (at - low) * share
    return (
        xp.concatenate([low, xp.minimum(low + 1, size - 1)], axis=2),
        xp.concatenate([share - high_share, high_share], axis=2),
    )
