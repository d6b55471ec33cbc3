"""Graphs and heap snapshots built from a description, for tests and benchmarks."""

import numpy as np

from dotnet_bpf.heap.graph import Graph
from dotnet_bpf.heap.snapshot import FIELD, FieldNames, Fields, Origin, Snapshot


def random_edges(rng):
    """A graph in which node 0 reaches everything: shallow or deep, sparse or dense, with some wide nodes."""
    size, reach = rng.randint(2, 60), rng.choice([1, 2, 5, 100])
    edges = [[] for _ in range(size)]
    for node in range(1, size):
        edges[rng.randint(max(0, node - reach), node - 1)].append(node)
    if rng.random() < 0.3:  # links back to the parents
        for parent, child in [(node, target) for node in range(1, size) for target in edges[node]]:
            edges[child].append(parent)
    for _ in range(rng.choice([0, 3, size // 2, size, 3 * size])):
        edges[rng.randrange(size)].append(rng.randrange(1, size))
    edges[rng.randrange(size)] += [rng.randrange(1, size) for _ in range(rng.choice([0, 0, 16, 17, 40]))]
    for targets in edges:
        rng.shuffle(targets)
    return edges


def graph_of(edges):
    """`edges` holds each node's targets."""
    return Graph.from_degrees(np.array([len(row) for row in edges]), np.array([t for row in edges for t in row], int))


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
