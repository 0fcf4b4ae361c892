"""Plans of whole sharded programs, and pictures of them."""

from phikit.planning import blocks  # noqa: F401 (it offers sharded tensors their picture)
