"""Two runs are drawn on the same paths, though inlining and tail calls give them different library frames."""

import random
from collections import Counter

import pytest

from dotnet_bpf.report.flamegraph import svg
from dotnet_bpf.report.flamegraph.graph import difference_graph
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.difference import write_table
from harness.profiles import profile_of

X, Y, Z = (f"System.{name}::Call" for name in "XYZ")
MAIN, WORK, OTHER = "A.P::Main", "A.B::Work", "A.B::Other"


def drawn(before, after, **style):
    """The weights before and after, by the path that is drawn."""
    sides = (profile_of({";".join(path): weight for path, weight in side.items()}) for side in (before, after))
    graph = difference_graph(*sides, Style(**style))
    rows = graph.aligned_rows or graph.rows
    return {tuple(graph.frames[step].name for step in path): (old, new) for path, (new, old) in rows}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({(MAIN, X, WORK): 375}, {(MAIN, WORK): 272}),
        ({(MAIN, WORK): 375}, {(MAIN, X, Y, Z, WORK): 272}),
        ({(MAIN, X, WORK): 375}, {(MAIN, Y, WORK): 272}),
        ({(MAIN, X, WORK): 300, (MAIN, WORK): 75}, {(MAIN, X, WORK): 50, (MAIN, WORK): 222}),
        ({(*(f"libclr.so+0x{n}" for n in range(9)), MAIN, WORK): 375}, {("libclr.so+0xa", MAIN, X, WORK): 272}),
    ],
    ids=["inlined", "three more", "replaced", "while warming up", "another build"],
)
def test_a_method_that_is_reached_another_way_is_one_frame(before, after):
    assert drawn(before, after) == {(MAIN, WORK): (375, 272)}
    assert len(drawn(before, after, plumbing=True)) > 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({(MAIN, OTHER, WORK): 375}, {(MAIN, WORK): 272}),
        ({(MAIN, WORK): 100}, {(MAIN, WORK): 95, (MAIN, X, WORK): 200}),
        ({(MAIN, Y): 40}, {(MAIN, X, Y): 40, (MAIN, X, Z): 400}),
        ({(MAIN, X, "memcpy"): 100}, {(MAIN, Y, "memcpy"): 100}),
        ({(MAIN, X, WORK): 2}, {(MAIN, WORK): 3}),
    ],
    ids=["own frame", "new caller", "mostly other work", "only native code in common", "chance"],
)
def test_a_real_change_keeps_its_frames(before, after):
    assert drawn(before, after) == drawn(before, after, plumbing=True)


def test_every_weight_keeps_its_leaf_and_its_application_frames():
    def kept(paths):
        sums = Counter()
        for path, weights in paths.items():
            own = tuple(name for name in path[:-1] if name.startswith("A."))
            sums.update({(side, own, path[-1]): weight for side, weight in enumerate(weights)})
        return sums

    chance, names, changed = random.Random(3), [X, Y, Z, MAIN, WORK, "native"], 0
    for _ in range(300):
        sides = [
            {tuple(chance.choices(names, k=chance.randint(1, 6))): chance.randint(1, 300) for _ in range(6)}
            for _ in range(2)
        ]
        aligned, recorded = drawn(*sides), drawn(*sides, plumbing=True)
        assert kept(aligned) == kept(recorded)
        changed += aligned != recorded
    assert changed > 100


def test_the_table_and_the_picture_call_only_a_whole_method_new_or_gone():
    before, after = profile_of({f"A.B::Old;{WORK};{X}": 50}), profile_of({f"A.B::New;{WORK}": 40})
    rows = [" ".join(row.split()) for row in write_table(before, after, Style()).decode().splitlines()]
    assert {f"+40 from 0 0 40 {WORK}", "+40 new 0 40 A.B::New", f"-50 gone 50 0 {X}"} <= set(rows)
    picture = svg.write_difference(before, after, Style()).decode()
    assert picture.count(", new)") == picture.count(", from 0)") == 1
