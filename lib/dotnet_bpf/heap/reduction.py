"""Cuts a graph down to its core: the nodes whose dominators a spanning tree does not already tell.

A cross edge is here any edge that does not join a parent and its child, in either direction. A subtree that no cross
edge leads into has one way in, so each of its nodes is dominated by its parent. In most heaps that is most objects.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.heap.graph import INDEX, Graph, Integers, Tree, distinct, follow, paired, positions, with_edges
from dotnet_bpf.heap.trees import subtree_sums


def core_of(graph: Graph, spanning: Tree) -> tuple[Graph, Integers]:
    """The core, whose nodes keep the dominators that they have in the graph, and their positions in the tree."""
    sources, targets = _cross_edges(graph, spanning)
    if not len(targets):
        return Graph(np.zeros(2, INDEX), targets), np.zeros(1, INDEX)
    place, is_target = positions(spanning.nodes, graph.size), np.zeros(graph.size, np.int8)
    is_target[targets] = 1
    is_core_place = subtree_sums(spanning, is_target[spanning.nodes]) > 0
    in_core = is_core_place[place]
    is_outside = ~in_core[sources]
    sources, targets = _moved_up(spanning, is_core_place, place[sources[is_outside]], place[targets[is_outside]])
    number = np.cumsum(in_core, dtype=INDEX) - INDEX(1)
    return with_edges(_subgraph(graph, in_core, number), number[sources], number[targets])[0], place[in_core]


def _cross_edges(graph: Graph, spanning: Tree) -> tuple[Integers, Integers]:
    """Their sources and their targets."""
    parent = np.empty(graph.size, INDEX)
    parent[spanning.nodes] = spanning.nodes[spanning.parents]
    sources, targets = np.repeat(np.arange(graph.size, dtype=INDEX), np.diff(graph.starts)), graph.targets
    is_cross = (parent[targets] != sources) & (parent[sources] != targets) & (sources != targets)
    return sources[is_cross], targets[is_cross]


def _moved_up(
    tree: Tree, in_core: NDArray[np.bool_], sources: Integers, targets: Integers
) -> tuple[Integers, Integers]:
    """An edge from outside the core may as well start at the nearest ancestor in it. Takes positions, gives nodes."""
    if len(sources):
        sources = follow(np.where(in_core, np.arange(len(in_core), dtype=INDEX), tree.parents))[sources]
    is_new = (sources != tree.parents[targets]) & (sources != targets)
    edges = distinct(paired(tree.nodes[sources[is_new]], tree.nodes[targets[is_new]]))
    return edges >> 32, edges.astype(INDEX)


def _subgraph(graph: Graph, is_kept: NDArray[np.bool_], number: Integers) -> Graph:
    is_inner = np.repeat(is_kept, np.diff(graph.starts)) & is_kept[graph.targets]
    before = np.zeros(len(is_inner) + 1, INDEX)
    np.cumsum(is_inner, out=before[1:])
    return Graph(np.append(before[graph.starts[:-1][is_kept]], before[-1]), number[graph.targets[is_inner]])
