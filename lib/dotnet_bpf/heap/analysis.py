"""What a snapshot says: the size of each type, what it keeps alive, and what keeps it alive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from dotnet_bpf.heap.dominators import dominator_tree
from dotnet_bpf.heap.graph import INDEX, Graph, Integers, Tree, paired, positions
from dotnet_bpf.heap.paths import TypePaths
from dotnet_bpf.heap.rows import Holder, TypeRow
from dotnet_bpf.heap.searches import breadth_first
from dotnet_bpf.heap.snapshot import FIELD, Fields, Snapshot
from dotnet_bpf.heap.trees import in_preorder

NO_ROOT = "[no root]"  # the runtime keeps some objects, such as string literals, without reporting a root
SEVERAL_ROOTS = "[several roots]"
_SUM_BATCH = 1 << 16


class Analysis:
    """A snapshot's sizes and paths. In its graph, node 0 points at every root's object, and node n + 1 is object n."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._names = [*snapshot.type_names, *snapshot.root_names, NO_ROOT, SEVERAL_ROOTS]
        self._types = np.insert(snapshot.types.astype(INDEX, copy=False), 0, len(snapshot.type_names))
        self._roots, self._shortest = self._reach_everything()

    def types(self) -> list[TypeRow]:
        """Every type, with the shortest path that leads to the most of its bytes. The largest come first."""
        counts = np.bincount(self.snapshot.types, minlength=len(self._names)).tolist()
        sizes = _sums(self.snapshot.types, self.snapshot.sizes, len(self._names)).tolist()
        retained = self._retained()
        paths, _, path_sizes = self._shortest_paths
        plain = paths.without_fields() if self.snapshot.fields else np.arange(len(paths))
        by_size = np.lexsort((path_sizes, plain, _sums(plain, path_sizes, len(paths))[plain]))
        heaviest = dict(zip(paths.last_names()[by_size].tolist(), by_size.tolist(), strict=True))
        rows = [
            TypeRow(name, counts[number], sizes[number], retained[number], *_leading_to(paths, heaviest[number]))
            for number, name in enumerate(self.snapshot.type_names)
            if counts[number]
        ]
        return sorted(rows, key=lambda row: (-row.bytes, row.name))

    def holders(self, type_names: Iterable[str]) -> dict[str, list[Holder]]:
        """The objects of these types, by their shortest path. The largest groups come first."""
        found: dict[str, list[Holder]] = {name: [] for name in type_names}
        for name, group in self.groups():
            if name in found:
                found[name].append(group)
        return {name: sorted(groups, key=lambda group: -group.bytes) for name, groups in found.items()}

    def groups(self) -> Iterator[tuple[str, Holder]]:
        """All objects, by their type's name and their shortest path."""
        paths, counts, sizes = self._shortest_paths
        for path in np.flatnonzero(counts).tolist():
            names = paths.spell(path)
            yield names[-1], Holder(names[:-1], int(counts[path]), int(sizes[path]), paths.fields(path))

    def path_to(self, numbers: Integers) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        """The names and the fields of these objects' shortest paths, which end in their own types."""
        paths, size = self._shortest_paths[0], len(self._types)
        chosen = paths.of_node[-size:][positions(self._shortest.nodes, size)[numbers + 1]]
        return [(paths.spell(path), paths.fields(path)) for path in chosen.tolist()]

    def retention(self) -> Iterable[tuple[tuple[str, ...], int]]:
        """Every byte once, under the types of the objects that keep it alive, from the root down."""
        paths, _, sizes = self._group(self._dominators)
        totals: Counter[tuple[str, ...]] = Counter()
        for path in np.flatnonzero(sizes).tolist():
            totals[paths.spell(path)] += int(sizes[path])
        return totals.items()

    @cached_property
    def _dominators(self) -> Tree:
        return dominator_tree(self._graph(self._roots), self._shortest)

    @cached_property
    def _shortest_paths(self) -> tuple[TypePaths, Integers, Integers]:
        return self._group(self._shortest, self._holding_fields())

    def _holding_fields(self) -> Fields | None:
        """For each object, in the order of the shortest paths, the field of its parent there that holds it."""
        (nodes, parents), (starts, targets) = self._shortest, self.snapshot.references
        if not (fields := self.snapshot.fields):
            return None
        parent = np.empty(len(nodes) - 1, INDEX)
        parent[nodes[1:] - 1] = nodes[parents[1:]]
        sources = np.repeat(np.arange(1, len(nodes), dtype=INDEX), np.diff(starts))
        in_tree = (parent[targets] == sources) & (fields.of_reference > 0)
        holding = np.zeros(len(parent), FIELD)
        holding[targets[in_tree]] = fields.of_reference[in_tree]
        return Fields(fields.names, holding[nodes[1:] - 1])

    def _graph(self, roots: Integers) -> Graph:
        starts, targets = self.snapshot.references
        all_targets = np.concatenate([roots, targets], dtype=INDEX)
        all_targets += 1
        return Graph(np.insert(starts + len(roots), 0, 0), all_targets)

    def _reach_everything(self) -> tuple[Integers, Tree]:
        """The roots' objects with enough others to reach the whole heap, and the shortest paths from them."""
        roots = self.snapshot.root_objects
        tree = breadth_first(self._graph(roots))
        size = len(self._types)
        # First come the objects that nothing points at. What is then left hangs on cycles.
        for only_unreferenced in (True, False):
            if len(tree.nodes) == size:
                break
            missed = np.ones(size, bool)
            missed[tree.nodes] = False
            candidates = missed[1:].copy()
            if only_unreferenced:
                candidates[self.snapshot.references.targets] = False
            added = np.flatnonzero(candidates).astype(INDEX)
            roots = np.concatenate([roots, added])
            tree = _grafted(tree, breadth_first(self._graph(added)), missed)
        return roots, tree

    def _retained(self) -> list[int]:
        """By type, the subtrees of those of its objects that lie in the subtree of no other."""
        nodes, ends = in_preorder(self._dominators)
        # Sorted by type and then position, an object is outermost if it starts after all earlier ones have ended.
        keys = paired(self._types[nodes], np.arange(len(ends), dtype=INDEX))
        keys.sort()
        places = keys.astype(INDEX)
        reached = keys + (ends[places] - places)
        np.maximum.accumulate(reached, out=reached)
        outermost = np.insert(keys[1:] >= reached[:-1], 0, True)
        del reached
        keys >>= 32
        places, types = places[outermost], keys.astype(INDEX)[outermost]
        del keys
        before = np.zeros(len(ends) + 1, np.int64)
        np.cumsum(self._sizes_of(nodes), out=before[2:])
        totals: list[int] = _sums(types, before[ends[places]] - before[places], len(self._names)).tolist()
        return totals

    def _group(self, tree: Tree, fields: Fields | None = None) -> tuple[TypePaths, Integers, Integers]:
        """The tree's paths, each led by a root's name, with their numbers of objects and bytes."""
        first_name = len(self.snapshot.type_names)
        names = np.arange(first_name, len(self._names), dtype=INDEX)
        # Each root's name becomes a node, between node 0 and the objects that hung on that.
        parents = tree.parents[1:] + len(names)
        on_top = np.flatnonzero(tree.parents[1:] == 0)
        parents[on_top] = 1 + self._root_labels()[tree.nodes[1:][on_top] - 1]
        steps = np.concatenate([names[:1], names, self._types[tree.nodes[1:]]])
        if fields:
            fields = Fields(fields.names, np.concatenate([np.zeros(1 + len(names), FIELD), fields.of_reference]))
        paths = TypePaths(self._names, steps, np.concatenate([np.zeros(1 + len(names), INDEX), parents]), fields)
        of_object = paths.of_node[1 + len(names) :]
        counts = np.bincount(of_object, minlength=len(paths))
        return paths, counts, _sums(of_object, self._sizes_of(tree.nodes), len(paths))

    def _sizes_of(self, nodes: Integers) -> Integers:
        """The sizes of a tree's objects, which follow node 0."""
        return self.snapshot.sizes[nodes[1:] - 1]

    def _root_labels(self) -> Integers:
        """By object, the name to show above it if nothing else leads to it, counted from the first root's name."""
        snapshot = self.snapshot
        labels = np.full(len(snapshot.types), len(snapshot.root_names) + 1, INDEX)
        labels[self._roots] = len(snapshot.root_names)
        objects, first = np.unique(snapshot.root_objects, return_index=True)
        labels[objects] = snapshot.root_labels[first]
        return labels


def _leading_to(paths: TypePaths, path: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return paths.spell(path)[:-1], paths.fields(path)


def _sums(groups: Integers, values: Integers, size: int) -> Integers:
    """In batches, since bincount widens both arrays. Its doubles are exact up to 9 petabytes."""
    step = max(_SUM_BATCH, size)
    sums = (np.bincount(groups[at : at + step], values[at : at + step], size) for at in range(0, len(groups), step))
    return sum(sums, np.zeros(size)).astype(np.int64)


def _grafted(tree: Tree, other: Tree, missed: np.typing.NDArray[np.bool_]) -> Tree:
    """`tree` and the nodes that it missed, which only each other and node 0 lead to in `other`."""
    new = missed[other.nodes]
    nodes = np.concatenate([tree.nodes, other.nodes[new]])
    parents = positions(nodes, len(missed))[other.nodes[other.parents[new]]]
    return Tree(nodes, np.concatenate([tree.parents, parents]))
