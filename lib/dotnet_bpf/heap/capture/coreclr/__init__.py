"""Heap snapshots of a live CoreCLR process."""
