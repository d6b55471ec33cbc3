import random
from collections import Counter

import pytest

from dotnet_bpf.heap import dominators, paths
from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.difference import changes
from dotnet_bpf.heap.dominators import dominator_tree
from dotnet_bpf.heap.rows import Holder
from dotnet_bpf.heap.searches import breadth_first, depth_first
from harness.heaps import graph_of, random_edges, snapshot_of


def freed_with(edges, removed):
    """The nodes that cannot be reached without one node, by the definition."""
    seen, todo = {0, removed}, [0]
    while todo:
        new = set(edges[todo.pop()]) - seen
        seen |= new
        todo += new
    return set(range(len(edges))) - seen | {removed}


def rows_by_name(objects, roots):
    return {row.name: row for row in Analysis(snapshot_of(objects, roots)).types()}


@pytest.mark.parametrize("blocks", [1, 4, 32])
def test_dominators_match_their_definition(monkeypatch, blocks):
    monkeypatch.setattr(dominators, "BLOCKS", blocks)
    for seed in range(blocks * 120, (blocks + 1) * 120):
        edges = random_edges(random.Random(seed))
        graph = graph_of(edges)
        nodes, parents = dominator_tree(graph, (depth_first if seed % 3 == 0 else breadth_first)(graph))
        below = {node: {node} for node in range(len(edges))}
        for place in range(len(edges) - 1, 0, -1):
            below[nodes[parents[place]]] |= below[nodes[place]]
        assert all(below[node] == freed_with(edges, node) for node in range(1, len(edges))), seed


def test_a_type_retains_each_byte_once():
    for seed in range(100):
        rng = random.Random(seed)
        edges = random_edges(rng)
        objects = [(rng.choice("ABCD"), rng.randint(24, 999), [target - 1 for target in row]) for row in edges[1:]]
        analysis = Analysis(snapshot_of(objects, [("stack", target - 1) for target in edges[0]]))
        for row in analysis.types():
            own = [node for node in range(1, len(edges)) if objects[node - 1][0] == row.name]
            freed = set().union(*(freed_with(edges, node) for node in own))
            assert (row.count, row.retained) == (len(own), sum(objects[node - 1][1] for node in freed)), seed
            assert sum(group.bytes for group in analysis.holders([row.name])[row.name]) == row.bytes
        assert sum(size for _, size in analysis.retention()) == sum(size for _, size, _ in objects)


def test_the_path_shown_leads_to_most_of_the_type():
    objects = [("List", 32, [1]), ("Order[]", 56, [2, 3, 4]), *[("Order", 40, [])] * 3]
    analysis = Analysis(snapshot_of(objects, [("static Cache", 0), ("handle", 0), ("stack", 4)]))
    assert analysis.types()[0].root_path == ("static Cache", "List", "Order[]")
    groups = analysis.holders(["Order"])["Order"]
    assert groups == [Holder(("static Cache", "List", "Order[]"), 2, 80), Holder(("stack",), 1, 40)]


def test_of_equally_short_paths_the_earlier_root_wins():
    objects = [("A", 24, [2]), ("B", 24, [2]), ("Shared", 100, [])]
    analysis = Analysis(snapshot_of(objects, [("static B", 1), ("stack", 0)]))
    assert analysis.types()[0].root_path == ("static B", "B")
    assert dict(analysis.retention())["[several roots]", "Shared"] == 100


@pytest.mark.parametrize("cycle", ["A", "AB", "ABC"])
def test_a_deep_list_is_one_short_path(cycle):
    size = 30_000
    objects = [(cycle[n % len(cycle)], 24, [n + 1]) for n in range(size)] + [("End", 1000, [])]
    rows = rows_by_name(objects, [("static Head", 0)])
    assert rows["A"].retained == size * 24 + 1000
    assert rows["End"].root_path == ("static Head", *cycle)


def test_wide_levels_are_grouped_as_narrow_ones_are(monkeypatch):
    rng = random.Random(1)
    objects = [(rng.choice("ABC"), 24, [rng.randrange(500) for _ in range(3)]) for _ in range(500)]
    snapshot = snapshot_of(objects, [("stack", 0), ("handle", 1)])
    narrow = dict.fromkeys(Analysis(snapshot).groups())
    monkeypatch.setattr(paths, "_WIDE_LEVEL", 2)
    assert dict.fromkeys(Analysis(snapshot).groups()) == narrow


def test_objects_without_a_root_are_kept_and_marked():
    objects = [("Held", 24, [1]), ("Inner", 24, [2]), ("Leaf", 24, []), ("Frozen", 24, [2, 4]), ("Text", 24, [])]
    rows = rows_by_name([*objects, ("Ring", 24, [6]), ("Ring", 24, [5])], [("stack", 0)])
    assert rows["Leaf"].root_path == ("stack", "Held", "Inner")
    assert rows["Text"].root_path == ("[no root]", "Frozen")
    assert (rows["Ring"].root_path, rows["Ring"].retained) == (("[no root]",), 48)


def test_a_heap_may_have_no_roots_and_no_references():
    assert rows_by_name([("A", 24, [])], [])["A"].retained == 24


@pytest.mark.parametrize(("limit", "value"), [("MAX_LENGTH", 5), ("MAX_STEPS", 7)])
def test_paths_past_a_limit_lose_their_middle(monkeypatch, limit, value):
    monkeypatch.setattr(paths, limit, value)
    rows = rows_by_name([(f"T{n}", 24, [n + 1][: 9 - n]) for n in range(10)], [("stack", 0)])
    assert rows["T2"].root_path == ("stack", "T0", "T1")
    assert rows["T9"].root_path == ("stack", "[...]")


@pytest.mark.parametrize("wide_level", [2, 1024])
def test_fields_split_paths_but_change_none(monkeypatch, wide_level):
    monkeypatch.setattr(paths, "_WIDE_LEVEL", wide_level)
    for seed in range(20):
        rng = random.Random(seed)
        named = [(rng.choice("ABC"), rng.randrange(1 << 30), {f: rng.randrange(200) for f in "xy"}) for _ in range(200)]
        plain = [(name, size, list(held.values())) for name, size, held in named]
        sizes, main_paths = [Counter(), Counter()], []
        for objects, by_path in zip((named, plain), sizes, strict=True):
            analysis = Analysis(snapshot_of(objects, [("stack", 0), ("handle", 1)]))
            main_paths.append([row.root_path for row in analysis.types()])
            for name, group in analysis.groups():
                by_path[name, group.root_path] += group.bytes
        assert sizes[0] == sizes[1] and main_paths[0] == main_paths[1], seed


def test_a_folded_list_shows_the_field_that_its_last_step_takes():
    objects = [("A", 24, {"first": 1}), ("B", 24, {"back": 2}), ("A", 24, {"second": 3}), ("B", 24, {"end": 4})]
    end = rows_by_name([*objects, ("End", 24, [])], [("stack", 0)])["End"]
    assert (end.root_path, end.root_fields) == (("stack", "A", "B"), ("", "second", "end"))


def test_a_difference_names_the_field_that_grew_and_not_the_largest():
    def heap(small, named=True):
        fields = {"Large": 1, "Small": 2}
        arrays = [("Item[]", 24, range(3, 13)), ("Item[]", 24, range(13, 13 + small))]
        objects = [("Feed", 24, fields if named else [1, 2]), *arrays, *[("Item", 24, [])] * (10 + small)]
        return Analysis(snapshot_of(objects, [("stack", 0)]))

    assert [row.root_fields for row in changes(heap(1), heap(3))] == [("", "Small", "")]
    assert [row.root_fields for row in changes(heap(1, named=False), heap(3))] == [()]
