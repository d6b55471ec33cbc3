"""The dominator tree, after Lengauer and Tarjan: a node dominates another if every path to that passes through it.

Nodes are numbered in depth-first preorder throughout. Only the edges that lead back to a lower number need a loop in
Python; the rest is done on whole arrays.
"""

from __future__ import annotations

import numpy as np

from dotnet_bpf.heap.graph import INDEX, Graph, Integers, Tree, depth_first, depths, follow, in_preorder, positions

_LOW_HALF = 0xFFFFFFFF


def dominator_tree(graph: Graph) -> Tree:
    """The tree in preorder. Every node must be reachable from node 0."""
    spanning = depth_first(graph)
    semi = _semidominators(graph, spanning)
    return in_preorder(Tree(spanning.nodes, _immediate_dominators(spanning, semi)))


def _semidominators(graph: Graph, spanning: Tree) -> Integers:
    """For each node, the lowest node that reaches it by a path through higher nodes only."""
    number = positions(spanning.nodes, graph.size)
    sources, targets = np.repeat(number, np.diff(graph.starts)), number[graph.targets]
    semi = spanning.parents.copy()
    np.minimum.at(semi, targets, sources)
    backward = (sources > targets) & (semi[targets] > 0)
    edges = _paired(targets[backward], sources[backward])
    del number, sources, targets, backward
    edges.sort()
    _lower_by_backward_edges(semi, spanning.parents, edges[::-1])
    return semi


def _lower_by_backward_edges(semidominators: Integers, parents: Integers, edges: Integers) -> None:
    """Takes (target, source) pairs, highest target first. The nodes above the target form a forest with shortcuts."""
    # Memory views index as fast as lists do, in a ninth of the space.
    semi, ancestor = semidominators.data, parents.copy().data
    lowest = semidominators.copy().data  # the least semidominator from a node up to, but without, its `ancestor`
    for target, node in zip((edges >> 32).astype(INDEX).data, edges.astype(INDEX).data, strict=True):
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
    joins = np.flatnonzero(semi != spanning.parents).astype(INDEX)
    if not len(joins):
        return semi
    same_as = np.arange(len(semi), dtype=INDEX)
    depth = depths(spanning)
    lowest = _path_minima(_paired(semi, same_as), spanning.parents, joins, depth[joins] - depth[semi[joins]])
    bypassed = lowest >> 32 < semi[joins]
    same_as[joins[bypassed]] = lowest[bypassed] & _LOW_HALF
    return semi[follow(same_as)]


def _path_minima(values: Integers, parents: Integers, nodes: Integers, lengths: Integers) -> Integers:
    """The least value among the first `length` nodes from each node upwards. It overwrites `values`."""
    minima, nodes = values[nodes], nodes.copy()
    for bit in range(int(lengths.max()).bit_length()):
        # Here values[n] covers 2**bit nodes from n upwards, and parents[n] is the node after those.
        moving = np.flatnonzero(lengths & (1 << bit))
        places = nodes[moving]
        minima[moving] = np.minimum(minima[moving], values[places])
        nodes[moving] = parents[places]
        np.minimum(values, values[parents], out=values)
        parents = parents[parents]
    return minima


def _paired(high: Integers, low: Integers) -> Integers:
    """Pairs that sort and compare as one number."""
    pairs = high.astype(np.int64)
    pairs <<= 32
    pairs |= low
    return pairs
