"""Searches of a graph from node 0, in linear time whatever the shape."""

from __future__ import annotations

import itertools
from array import array

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.heap.graph import INDEX, Graph, Tree, positions

_WIDE = 96  # nodes in the queue, or edges of one node; fewer are not worth an array operation
_MOST_IN_TURN = 1 << 10  # nodes, after which the queue may have grown wide
_MOST_AT_ONCE = 1 << 15  # nodes, so that what is made of them stays in the CPU's cache


def breadth_first(graph: Graph) -> Tree:
    """The shortest paths. Among equally short ones, that through the earlier edge wins."""
    return _BreadthFirst(graph, np.zeros(graph.size, bool)).run()


def reachable(graph: Graph, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The known nodes, which are not searched again, and those that can be reached without them."""
    found = known.copy()
    found[_BreadthFirst(graph, known).run().nodes] = True
    return found


def depth_first(graph: Graph) -> Tree:
    """A depth-first spanning tree, in preorder. It takes a step of Python for each edge, so keep the graph small."""
    degrees = np.diff(graph.starts)
    taken = _depth_first_edges(graph)
    nodes = np.insert(graph.targets[taken], 0, 0)
    return Tree(nodes, np.insert(np.repeat(positions(nodes, graph.size), degrees)[taken], 0, 0))


def _depth_first_edges(graph: Graph) -> NDArray[np.intc]:
    """The edges that lead to a new node, in the order in which they are taken."""
    # A node's last edge holds the complement of its target. Nodes without edges share one, which leads to node 0.
    marked_targets, has_edges = np.append(graph.targets, INDEX(~0)), graph.starts[1:] > graph.starts[:-1]
    marked_targets[graph.starts[1:][has_edges] - 1] ^= ~0
    first_edges = np.where(has_edges, graph.starts[:-1], INDEX(len(graph.targets)))
    edge, first_edges[0] = int(first_edges[0]), 0  # a node that has been visited has 0 there
    targets, firsts, taken, pending = marked_targets.data, first_edges.data, array("I"), array("I")
    most = graph.size - 1
    while True:
        target = targets[edge]
        if target >= 0:
            if first := firsts[target]:
                firsts[target] = 0
                taken.append(edge)
                pending.append(edge + 1)
                edge = first
            else:
                edge += 1
        elif first := firsts[~target]:
            firsts[~target] = 0
            taken.append(edge)
            edge = first
        elif pending and len(taken) < most:
            edge = pending.pop()
        else:
            return np.frombuffer(taken, np.intc)


class _BreadthFirst:
    """The tree's nodes are the queue too. Those from the head to the tail have yet to be expanded."""

    def __init__(self, graph: Graph, excluded: NDArray[np.bool_]) -> None:
        self._graph = graph
        self._is_seen = bytearray(excluded.data)  # which Python indexes faster than an array
        self._is_seen[0] = 1
        self._claims = np.zeros(graph.size, INDEX)
        self._tree = Tree(np.zeros(graph.size, INDEX), np.zeros(graph.size, INDEX))

    def run(self) -> Tree:
        head, tail = 0, 1
        while head < tail:
            if tail - head > _WIDE or len(self._graph.held_by(self._tree.nodes[head])) > _WIDE:
                head, tail = self._expand_at_once(head, tail)
            else:
                head, tail = self._expand_in_turn(head, tail)
        return Tree(self._tree.nodes[:tail], self._tree.parents[:tail])

    def _expand_at_once(self, head: int, tail: int) -> tuple[int, int]:
        """Returns the new head and tail."""
        end, is_seen = min(tail, head + _MOST_AT_ONCE), np.frombuffer(self._is_seen, bool)
        (starts, targets), (nodes, parents) = self._graph, self._tree
        firsts = starts[nodes[head:end]]
        degrees = starts[1:][nodes[head:end]] - firsts
        edges = np.repeat(firsts - (np.cumsum(degrees) - degrees), degrees)
        edges += np.arange(len(edges))
        found = targets[edges]
        del edges
        is_new = ~is_seen[found]
        found, sources = found[is_new], np.repeat(np.arange(head, end, dtype=INDEX), degrees)[is_new]
        claims = np.arange(len(found), 0, -1, dtype=INDEX)  # the earliest edge to a node has the highest
        np.maximum.at(self._claims, found, claims)
        won = self._claims[found] == claims
        new_tail = tail + int(np.count_nonzero(won))
        nodes[tail:new_tail], parents[tail:new_tail] = found[won], sources[won]
        is_seen[found] = True
        return end, new_tail

    def _expand_in_turn(self, head: int, tail: int) -> tuple[int, int]:
        """Stops before a wide node, or after a batch. Returns the new head and tail."""
        starts, targets, is_seen, wide = self._graph.starts.data, self._graph.targets.data, self._is_seen, _WIDE
        queue, parents = self._tree.nodes[head:tail].tolist(), []
        waiting = len(queue)
        for place, node in enumerate(itertools.islice(queue, _MOST_IN_TURN)):
            edge, end = starts[node], starts[node + 1]
            if end - edge > wide:
                break
            while edge < end:
                target = targets[edge]
                edge += 1
                if not is_seen[target]:
                    is_seen[target] = 1
                    queue.append(target)
                    parents.append(place)
        else:
            place += 1
        new_tail = tail + len(parents)
        self._tree.nodes[tail:new_tail] = np.frombuffer(array("I", queue), np.intc)[waiting:]
        self._tree.parents[tail:new_tail] = np.frombuffer(array("I", parents), np.intc) + head
        return head + place, new_tail
