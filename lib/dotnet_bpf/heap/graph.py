"""Directed graphs and trees as arrays. Every operation takes near-linear time whatever the shape."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.integer[Any]]
Words: TypeAlias = NDArray[np.uint64]
INDEX = np.int32
_SEARCH_BITS = 20
_SEARCH_BATCH = 1 << _SEARCH_BITS


class Graph(NamedTuple):
    """Node i points at targets[starts[i]:starts[i + 1]]. Searches begin at node 0."""

    starts: Integers
    targets: Integers

    @classmethod
    def from_degrees(cls, degrees: Integers, targets: Integers) -> Graph:
        starts = np.zeros(len(degrees) + 1, INDEX)
        np.cumsum(degrees, out=starts[1:])
        return cls(starts, targets.astype(INDEX, copy=False))

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def held_by(self, node: int) -> Integers:
        return self.targets[self.starts[node] : self.starts[node + 1]]


class Tree(NamedTuple):
    """Nodes of a graph, in an order that puts each parent before its children. The root is its own parent."""

    nodes: Integers
    parents: Integers  # as positions in `nodes`


def with_edges(graph: Graph, sources: Integers, targets: Integers) -> tuple[Graph, Integers]:
    """The graph with more edges, and the places among its old ones before which they were put."""
    order = np.argsort(sources)
    places = graph.starts[sources[order]]
    if not len(sources):
        return graph, places
    degrees = np.diff(graph.starts) + np.bincount(sources, minlength=graph.size)
    return Graph.from_degrees(degrees, np.insert(graph.targets, places, targets[order])), places


def follow(links: Integers) -> Integers:
    """Where each chain of links ends, at a position that links to itself. Each round doubles the stride."""
    links, further = links.astype(np.intp), np.empty(len(links), np.intp)  # numpy would convert any other index
    while not np.array_equal(links.take(links, out=further, mode="clip"), links):
        links, further = further, links
    return links.astype(INDEX)


def paired(high: Integers, low: Integers) -> Integers:
    """Pairs that sort and compare as one number. A cast to INDEX gives the low half back."""
    pairs = high.astype(np.int64)
    pairs <<= 32
    pairs |= low
    return pairs


def distinct(values: Integers) -> Integers:
    """The values in order, each once."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def numbered(values: Integers) -> tuple[Integers, Integers]:
    """The distinct values in order, and each value's position among them. It is quick when they are few."""
    ordered = distinct(values)
    return ordered, np.searchsorted(ordered, values)


def last_at_or_before(ordered: Integers, values: Integers) -> Integers:
    """For each value, the last position in `ordered` that holds no more, or -1."""
    found = np.empty(len(values), INDEX)
    for start in range(0, len(values), _SEARCH_BATCH):
        batch = values[start : start + _SEARCH_BATCH]
        order = _nearly_in_order(batch)  # a search for sorted values stays in the CPU's cache
        found[start + order] = np.searchsorted(ordered, batch[order], "right") - 1
    return found


def positions(nodes: Integers, size: int) -> Integers:
    """The inverse of an ordering of nodes."""
    found = np.zeros(size, INDEX)
    found[nodes] = np.arange(len(nodes), dtype=INDEX)
    return found


def _nearly_in_order(batch: Integers) -> Integers:
    """Like argsort, but several times quicker: each value's place takes the low bits, and its last few may be lost."""
    keys: NDArray[np.uint64] = (batch - batch.min()).astype(np.uint64)
    keys >>= np.uint64(max(0, int(keys.max()).bit_length() + _SEARCH_BITS - 64))
    keys <<= np.uint64(_SEARCH_BITS)
    keys |= np.arange(len(batch), dtype=np.uint64)
    keys.sort()
    keys &= np.uint64(_SEARCH_BATCH - 1)
    return keys.view(np.int64)
