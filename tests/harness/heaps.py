"""Heap snapshots built from a description, for tests and benchmarks."""

import numpy as np

from dotnet_bpf.heap.graph import Graph
from dotnet_bpf.heap.snapshot import Origin, Snapshot


def snapshot_of(objects, roots):
    """`objects` holds (type name, size, numbers of the objects it points at), and `roots` (name, object's number)."""
    type_names = sorted({name for name, _, _ in objects})
    root_names = sorted({name for name, _ in roots})
    degrees = np.array([len(targets) for _, _, targets in objects])
    return Snapshot(
        Origin("demo", 7, 10**18),
        type_names,
        np.array([type_names.index(name) for name, _, _ in objects], np.int32),
        np.array([size for _, size, _ in objects], np.int64),
        Graph.from_degrees(degrees, np.array([target for _, _, targets in objects for target in targets], np.int32)),
        root_names,
        np.array([root_names.index(name) for name, _ in roots], np.int32),
        np.array([number for _, number in roots], np.int32),
    )
