"""Heap snapshots built from a description, for tests and benchmarks."""

import numpy as np

from dotnet_bpf.heap.graph import Graph
from dotnet_bpf.heap.snapshot import FIELD, FieldNames, Fields, Origin, Snapshot


def snapshot_of(objects, roots):
    """`objects` holds (type name, size, numbers of the objects it points at), and `roots` (name, object's number).

    A dict in place of the numbers holds them by field.
    """
    type_names = sorted({name for name, _, _ in objects})
    root_names = sorted({name for name, _ in roots})
    degrees = np.array([len(targets) for _, _, targets in objects])
    edges = [
        edge for _, _, held in objects for edge in (held.items() if isinstance(held, dict) else (("", n) for n in held))
    ]
    names = FieldNames()
    fields = np.array([names.number(name) for name, _ in edges], FIELD)
    return Snapshot(
        Origin("demo", 7, 10**18),
        type_names,
        np.array([type_names.index(name) for name, _, _ in objects], np.int32),
        np.array([size for _, size, _ in objects], np.int64),
        Graph.from_degrees(degrees, np.array([target for _, target in edges], np.int32)),
        root_names,
        np.array([root_names.index(name) for name, _ in roots], np.int32),
        np.array([number for _, number in roots], np.int32),
        Fields(names.all(), fields) if fields.any() else None,
    )
