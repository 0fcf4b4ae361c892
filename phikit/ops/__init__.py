"""The public functions, and the path that each call takes: operands, meta, table, kernel."""
