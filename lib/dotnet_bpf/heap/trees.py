"""Sizes, depths and orders of trees. Every operation takes near-linear time whatever the shape."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dotnet_bpf.heap.graph import INDEX, Integers, Tree, paired

_BLOCK = 1 << 13  # nodes, which stay in the CPU's cache through the rounds that a deep tree takes


def subtree_sums(tree: Tree, values: Integers) -> Integers:
    """For each node, the sum of the values in its subtree."""
    sums = values.astype(INDEX)
    for start in reversed(range(1, len(sums), _BLOCK)):
        parents, block = tree.parents[start : start + _BLOCK], sums[start : start + _BLOCK]
        within = np.append(0.0, block)
        for ancestors in _ancestors_in_block(parents, start):
            within += np.bincount(ancestors, within, len(within))
        block[:] = within[1:]
        leaving = parents < start
        np.add.at(sums, parents[leaving], block[leaving])
    return sums


def path_sums(tree: Tree, values: Integers) -> Integers:
    """For each node, the sum of the values from the root down to it."""
    sums = values.astype(INDEX)
    for start in range(1, len(sums), _BLOCK):
        parents, block = tree.parents[start : start + _BLOCK], sums[start : start + _BLOCK]
        within = np.append(INDEX(0), block + sums[parents] * (parents < start))
        for ancestors in _ancestors_in_block(parents, start):
            within += within.take(ancestors, mode="clip")
        block[:] = within[1:]
    return sums


def subtree_sizes(tree: Tree) -> Integers:
    return subtree_sums(tree, np.broadcast_to(INDEX(1), len(tree.nodes)))


def depths(tree: Tree) -> Integers:
    return path_sums(tree, np.broadcast_to(INDEX(1), len(tree.nodes))) - INDEX(1)


def in_preorder(tree: Tree) -> tuple[Integers, Integers]:
    """The nodes, ordered so that each subtree is one run of positions, and the position just after each one's run."""
    sizes = subtree_sizes(tree)
    places = path_sums(tree, _offsets_from_parents(tree, sizes))
    nodes, ends = np.empty_like(places), np.empty_like(places)
    nodes[places], ends[places] = tree.nodes, places + sizes
    return nodes, ends


def _offsets_from_parents(tree: Tree, sizes: Integers) -> Integers:
    """In preorder, a node comes after its parent and the subtrees of its earlier siblings."""
    pairs = paired(tree.parents[1:], np.arange(1, len(sizes), dtype=INDEX))
    pairs.sort()
    children = pairs.astype(INDEX)
    del pairs
    # Both sums run over the children of all earlier parents too. They may wrap around, but their difference is right.
    offsets = np.zeros(len(sizes), INDEX)
    offsets[children] = np.cumsum(sizes[children], dtype=INDEX)
    earlier = np.cumsum(sizes - 1, dtype=INDEX)
    earlier -= sizes
    offsets -= sizes
    offsets -= earlier[tree.parents]
    offsets[0] = 0
    return offsets


def _ancestors_in_block(parents: Integers, start: int) -> Iterator[Integers]:
    """Each node's ancestor 1, 2, 4... steps up. The nodes count from 1, and 0 stands for all before the block."""
    ancestors = np.append(0, np.maximum(parents - (start - 1), 0)).astype(np.intp, copy=False)
    while ancestors.any():
        yield ancestors
        ancestors = ancestors.take(ancestors, mode="clip")
