import random

import numpy as np
import pytest

from dotnet_bpf.heap import searches
from dotnet_bpf.heap.searches import breadth_first, depth_first, reachable
from harness.heaps import graph_of, random_edges


def damaged_edges(rng):
    """Some nodes cannot be reached, and some lead back to node 0."""
    edges = random_edges(rng)
    for _ in range(rng.choice([0, 1, 5])):
        edges[rng.randrange(len(edges))] = [0] * rng.randrange(2)
    return edges


def found_by(tree):
    return list(zip(tree.nodes.tolist(), tree.nodes[tree.parents].tolist(), strict=True))


def plain_breadth_first(edges, excluded=()):
    found, seen = [(0, 0)], {0, *excluded}
    for node, _ in found:
        for target in edges[node]:
            if target not in seen:
                seen.add(target)
                found.append((target, node))
    return found


def plain_depth_first(edges, node, parents):
    for target in edges[node]:
        if target not in parents:
            parents[target] = node
            plain_depth_first(edges, target, parents)
    return parents


@pytest.mark.parametrize(("wide", "batch"), [(0, 1), (0, 100), (2, 3), (4, 100), (1000, 2), (1000, 100)])
def test_breadth_first_is_the_same_in_turn_and_at_once(monkeypatch, wide, batch):
    for name, value in ("_WIDE", wide), ("_MOST_IN_TURN", batch), ("_MOST_AT_ONCE", batch):
        monkeypatch.setattr(searches, name, value)
    for seed in range(100):
        rng = random.Random(seed)
        edges = damaged_edges(rng)
        assert found_by(breadth_first(graph_of(edges))) == plain_breadth_first(edges), seed
        known = {node for node in range(1, len(edges)) if rng.random() < 0.1}
        found = reachable(graph_of(edges), np.array([node in known for node in range(len(edges))]))
        assert set(np.flatnonzero(found)) == known | dict(plain_breadth_first(edges, known)).keys(), seed


def test_depth_first_visits_as_recursion_does():
    for seed in range(300):
        edges = damaged_edges(random.Random(seed))
        assert found_by(depth_first(graph_of(edges))) == list(plain_depth_first(edges, 0, {0: 0}).items()), seed
