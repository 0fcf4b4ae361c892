"""Plans of whole sharded programs, and pictures of them."""
