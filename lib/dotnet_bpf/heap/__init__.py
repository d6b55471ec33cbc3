"""The object graph: snapshots, retained sizes and root paths."""
