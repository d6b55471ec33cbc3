"""The dominator tree, after Lengauer and Tarjan: a node dominates another if every path to that passes through it.

It runs on the graph's core, whose nodes are numbered in depth-first preorder throughout. Only that search, and short
edges that lead back to a lower number, need a loop in Python; the rest is done on whole arrays.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.heap.graph import INDEX, Graph, Integers, Tree, follow, last_at_or_before, paired, positions
from dotnet_bpf.heap.reduction import core_of
from dotnet_bpf.heap.searches import depth_first
from dotnet_bpf.heap.trees import depths, subtree_sums

BLOCKS = 32


def dominator_tree(graph: Graph, spanning: Tree) -> Tree:
    """`spanning` is any tree of the graph's edges that holds every node. The result keeps its order."""
    graph, places = core_of(graph, spanning)
    searched = depth_first(graph)
    semi = _semidominators(graph, searched)
    del graph
    places = places[searched.nodes]
    dominators = places[_immediate_dominators(searched, semi)]
    parents = spanning.parents.copy()
    parents[places] = dominators
    return Tree(spanning.nodes, parents)


def _semidominators(graph: Graph, spanning: Tree) -> Integers:
    """For each node, the lowest node that reaches it by a path through higher nodes only."""
    number = positions(spanning.nodes, graph.size)
    sources, targets = np.repeat(number, np.diff(graph.starts)), number[graph.targets]
    semi = spanning.parents.copy()
    np.minimum.at(semi, targets, sources)
    backward = (sources > targets) & (semi[targets] > 0)
    edges = paired(targets[backward], sources[backward])
    del number, sources, targets, backward
    edges.sort()
    highest_source = np.maximum.accumulate(edges.astype(INDEX))  # no later climb starts from a higher number
    forest, step = _Forest(spanning.parents, semi), -(-graph.size // BLOCKS)
    for start in reversed(range(0, graph.size, step)):
        first, last = np.searchsorted(edges, [start << 32, start + step << 32])
        block = edges[first:last][::-1]
        forest.add_block(start, start + step, block.astype(INDEX), (block >> 32).astype(INDEX))
        if first:
            forest.flatten(start, min(start + step, int(highest_source[first - 1]) + 1))
    return semi


class _Forest:
    """The nodes whose semidominators are settled, with shortcuts up the spanning tree. It grows from the last node."""

    def __init__(self, parents: Integers, semi: Integers) -> None:
        self._semi = semi
        self._ancestor = parents.copy()
        self._lowest = semi.copy()  # the least semidominator from a node up to, but without, its ancestor

    def add_block(self, start: int, end: int, sources: Integers, targets: Integers) -> None:
        """Takes the backward edges that lead into these nodes, highest target first."""
        self._climb_to_block(end, sources, targets)
        self._lowest[start:end] = self._semi[start:end]
        # What is left of a climb lies in the block, so it is of use only if a later node there has a lower value.
        lowest_from = np.minimum.accumulate(self._semi[start:end][::-1])[::-1]
        near = (sources > targets) & (lowest_from[targets - start] < self._semi[targets])
        if near.any():
            self._flatten_between(targets[near], end)
            self._climb_within_block(sources[near], targets[near])

    def flatten(self, start: int, end: int) -> None:
        """Lets a climb cross these nodes in one hop."""
        inside = np.arange(start, end)
        while len(inside := inside[self._ancestor[inside] >= start]):
            self._skip_ancestor(inside)

    def _flatten_between(self, targets: Integers, end: int) -> None:
        """A climb ends only at a target, and only a target's value can change, so what lies between two is one hop."""
        inside = np.arange(targets[-1], min(end, len(self._semi)))
        floors = np.zeros(len(inside), INDEX)
        floors[targets - targets[-1]] = targets
        np.maximum.accumulate(floors, out=floors)
        while (due := self._ancestor[inside] > floors).any():
            inside, floors = inside[due], floors[due]
            self._skip_ancestor(inside)

    def _skip_ancestor(self, nodes: Integers) -> None:
        above = self._ancestor[nodes]
        self._lowest[nodes] = np.minimum(self._lowest[nodes], self._lowest[above])
        self._ancestor[nodes] = self._ancestor[above]

    def _climb_to_block(self, end: int, sources: Integers, targets: Integers) -> None:
        """Moves each source up to its first ancestor before `end`."""
        far = np.flatnonzero(sources >= end)
        while len(far):
            nodes = sources[far]
            np.minimum.at(self._semi, targets[far], self._lowest[nodes])
            sources[far] = nodes = self._ancestor[nodes]
            far = far[nodes >= end]

    def _climb_within_block(self, sources: Integers, targets: Integers) -> None:
        # Memory views index nearly as fast as lists do, in a ninth of the space.
        semi, ancestor, lowest = self._semi.data, self._ancestor.data, self._lowest.data
        for node, target in zip(sources.data, targets.data, strict=True):
            while node > target:
                above, low = ancestor[node], lowest[node]
                if above > target:
                    if lowest[above] < low:
                        low = lowest[node] = lowest[above]
                    above = ancestor[node] = ancestor[above]
                if low < semi[target]:
                    semi[target] = lowest[target] = low
                node = above


def _immediate_dominators(spanning: Tree, semi: Integers) -> Integers:
    """A node's is its semidominator, unless a node between the two has a lower one: then it is that node's."""
    joins = np.flatnonzero((semi != spanning.parents) & _is_bypassed(semi)[semi]).astype(INDEX)
    if not len(joins):
        return semi
    # Only the nodes that have a join below them matter, and in most heaps those are few.
    is_join = np.zeros(len(semi), np.int8)
    is_join[joins] = 1
    kept = np.flatnonzero(subtree_sums(spanning, is_join)).astype(INDEX)
    number = positions(kept, len(semi))
    kept_joins, kept_semi = number[joins], number[semi[kept]]
    lowest = _path_minima(Tree(kept, number[spanning.parents[kept]]), kept_semi, kept_joins)
    same_as = np.arange(len(kept), dtype=INDEX)
    bypassed = lowest >> 32 < kept_semi[kept_joins]
    same_as[kept_joins[bypassed]] = lowest[bypassed].astype(INDEX)
    semi[kept] = semi[kept[follow(same_as)]]
    return semi


def _is_bypassed(semi: Integers) -> NDArray[np.bool_]:
    """For each node, whether a later one has an earlier one as its semidominator."""
    lowest_after = np.minimum.accumulate(semi[:0:-1])[::-1]
    return np.append(lowest_after < np.arange(len(lowest_after), dtype=INDEX), False)


def _path_minima(tree: Tree, semi: Integers, nodes: Integers) -> Integers:
    """From each node up to, but without, its semidominator: the least semidominator, paired with the node that has it.

    Two windows of the same power of two cover each path: one from the node, and one that ends below the top.
    """
    depth, tops = depths(tree), semi[nodes]
    powers = (np.frexp(depth[nodes] - depth[tops])[1] - 1).astype(np.int8)
    uppers = _ancestors_at(depth, nodes, depth[tops] + (1 << powers.astype(INDEX)))
    del depth
    values = paired(semi, np.arange(len(semi), dtype=INDEX))
    minima, parents = np.empty(len(nodes), np.int64), tree.parents.astype(np.intp)
    spare = np.empty_like(parents)
    for power in range(int(powers.max()) + 1):
        # Here values[n] covers 2**power nodes from n upwards, and parents[n] is the node after those.
        due = np.flatnonzero(powers == power)
        minima[due] = np.minimum(values[nodes[due]], values[uppers[due]])
        np.minimum(values, values.take(parents, out=spare, mode="clip"), out=values)
        parents, spare = parents.take(parents, out=spare, mode="clip"), parents
    return minima


def _ancestors_at(depth: Integers, nodes: Integers, wanted: Integers) -> Integers:
    """In preorder, a node's ancestor at some depth is the last node of that depth that is not after it."""
    by_depth = paired(depth, np.arange(len(depth), dtype=INDEX))
    by_depth.sort()
    return by_depth[last_at_or_before(by_depth, paired(wanted, nodes))].astype(INDEX)
