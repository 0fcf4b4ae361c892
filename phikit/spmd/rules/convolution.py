"""Convolutions: n samples, and g groups of c channels and of f filters."""

from typing import Any

from phikit.meta.convolution import reach_of
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose")
def convolution(input: Any, weight: Any, bias: Any, data_format: str, **options: Any) -> Factors:
    channel_dim, is_transposed = data_format.index("C"), "output_padding" in options
    sizes = input.shape[2:] if channel_dim == 1 else input.shape[1:-1]
    pixels: list[Any] = [None] * len(sizes)
    windows, strides = [*pixels], {}
    for dim, (size, taps) in enumerate(zip(sizes, weight.shape[2:], strict=True)):
        if size and taps and _is_tiled(dim, size, taps, options):
            tile, within = f"tile {dim}", f"within {dim}"
            pixels[dim], windows[dim], strides[within] = (
                (tile, within),
                tile,
                options["stride"][dim],
            )

    read, written = (windows, pixels) if is_transposed else (pixels, windows)
    read.insert(channel_dim - 1, ("g", "c"))
    written.insert(channel_dim - 1, ("g", "f"))
    filters = [("g", "c"), "f"] if is_transposed else [("g", "f"), "c"]
    return Factors(
        [["n", *read], [*filters, *[None] * len(sizes)], [("g", "f")]],
        [["n", *written]],
        reduced={"c": "sum"},
        whole=strides,
        sizes={"g": options.get("groups", input.shape[channel_dim]), **strides},
        linear=["input bias", "weight bias"],
        added="bias",
        attributes=lambda shard: {"groups": shard.size("g")} if "groups" in options else {},
    )


def _is_tiled(dim: int, size: int, taps: int, options: dict[str, Any]) -> bool:
    """Whether the pixels are whole tiles of one stride, each with a window to itself.

    They are in a 1x1 convolution or a patch embedding. Else a shard needs its neighbours' pixels.
    """
    stride, padding = options["stride"][dim], options["padding"]
    slack = stride - reach_of(taps, options["dilation"][dim])
    if slack < 0 or (padding != "same" and any(padding[dim])):  # "same" adds nothing to tiles.
        return False
    if "output_padding" in options:
        return bool(options["output_padding"][dim] == slack)
    return bool(size % stride == 0)


@rule("roi_align")
def roi_align(x: Any, boxes: Any, boxes_num: Any, part: Any, **attributes: Any) -> Factors:
    image, box, total = part or (0, 0, boxes.shape[0])
    # A box is pooled where its image is, and gives zeros on the other devices.
    return Factors(
        "n c _ _, r _, _ -> r c _ _",
        reduced={"n": "sum"},
        linear=["x"],
        attributes=lambda shard: {
            "part": (image + shard.start("n"), box + shard.start("r"), total)
        },
    )
