"""Records what a Python function does with its arrays, as a graph of ops."""
