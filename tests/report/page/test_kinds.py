"""The pages of a difference, of a heap and of a wall profile."""

import pytest

from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.model import Labels, Unit
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.report.heap.profile import retention_profile
from harness.heaps import snapshot_of
from harness.profiles import labelled, profile_of
from harness.tab import ROW

BEFORE = {"main;a;parse": 5, "main;b;parse": 55, "main;b;old": 20, "side": 20}
AFTER = {"main;a;parse": 30, "main;b;parse": 10, "main;b;fresh": 10, "side": 50}
MAP = "System.Collections.Generic.Dictionary<System.String,Shop.Orders.Order>"


@pytest.fixture
def difference(tab):
    tab.compare(profile_of(BEFORE), profile_of(AFTER))
    return tab


@pytest.fixture
def heap(tab):
    objects = [(MAP, 100, [1]), ("Shop.Orders.Order", 300, [2]), ("System.String", 200, [])]
    objects += [("Shop.Left", 10, [5]), ("Shop.Right", 10, [5]), ("Shop.Shared", 370, []), ("System.Object", 10, [])]
    snapshot = snapshot_of(objects, [("static Orders", 0), ("stack", 3), ("handle", 4)])
    tab.open(retention_profile(snapshot, Analysis(snapshot).retention(), OwnPatterns()))
    return tab


def test_a_red_frame_says_that_its_method_shrank(difference):
    red, _, blue = difference.colour(0.1, 3)
    assert red > blue
    explanation = "It grew on this path, but over all paths the method shrank (-20)."
    assert difference.point(0.1, 3).endswith(explanation)
    assert "Over all paths: 60 samples (60.0%) before, 40 samples (40.0%) after: -20" in difference.text("#tip")
    assert explanation in difference.text("#tip")
    assert "this path" not in difference.point(0.45, 3)
    assert "grew on this path" in difference.text("#legend")


def test_what_is_gone_or_new_is_marked_and_can_be_seen(difference):
    marks = zip(difference.texts("td.name:has(.mark) bdi"), difference.texts(".mark"), strict=True)
    assert dict(marks) == {"old": "gone", "fresh": "new"}
    difference.click_row("old")
    assert difference.point(0.5, 2) == "b: 20 samples (20.0%) before, 0 samples (0.0%) after: -20"
    assert difference.point(0.5, 1).endswith("after: -20, gone")
    assert difference.text("#notice") == "This is gone, so the widths are those of before."
    difference.click("#callers")
    difference.search("old")
    assert difference.press("n").startswith("old: 20 samples")
    assert "old" in difference.painted_labels()
    difference.click_row("old")
    difference.search("fresh")
    difference.click_row("fresh")
    assert difference.point(0.5, 3).startswith("main: 0 samples (0.0%) before, 10 samples")


def test_widths_of_before_keeps_the_zoom(difference):
    difference.point(0.4, 2, click=True)
    difference.click("#before")
    assert difference.point(0.02, 2).startswith("b: ") and difference.point(0.1, 3).startswith("old: ")
    difference.click("#before")
    difference.point(0.1, 3, click=True)
    difference.click("#before")  # "fresh" has no width before
    assert difference.point(0.02, 2).startswith("b: ") and "nearest above" in difference.text("#notice")
    difference.click("#before")
    assert difference.point(0.98, 3).startswith("fresh: ")


def test_a_heap_has_its_own_words(heap):
    assert heap.texts("th button") == ["Own bytes", "Own %", "Retained bytes", "Retained %"]
    assert heap.texts("#list option") == ["All types", "Application types"]
    assert ["300 B", "30.0%", "500 B", "50.0%", "Shop.Orders.Order"] in heap.rows()
    heap.click("#help")
    heap.point(0.7, 3)
    assert "Own bytes: 300 B" in heap.text("#tip")
    assert not any(word in heap.text("body").lower() for word in ("method", "self", "total", "calle"))
    heap.click_row("System.String")
    assert heap.point(0.5, 0) == "holders of System.String: 200 B (20.0%)"


def test_a_heap_has_colours_short_labels_and_notes(heap):
    places = [(0.7, 1), (0.7, 2), (0.7, 3)]  # a root, the framework's type, the application's
    colours = [heap.colour(*place) for place in places]
    assert len(set(colours)) == 3 and all(max(colour) - min(colour) > 40 for colour in colours)
    assert heap.texts("#legend > span") == ["GC root", "application type", "framework type"]
    assert heap.text("#status").startswith("[several roots] holds what more than one GC root reaches")
    assert heap.point(0.2, 1).startswith("[several roots]: 370 B") and "more than one GC root" in heap.text("#tip")
    assert "[no root] holds" in heap.texts("#guide")[0]
    heap.resize(390)
    assert {"Dictionary<String,Order>", "String"} <= set(heap.painted_labels())


@pytest.mark.both_browsers
def test_a_wall_profile_tells_running_from_blocked(tab):
    weights = {
        Labels(state="running"): {"main;compute": 1_300_000},
        Labels(state="blocked"): {"main;read": 2_600_000},
        Labels(state="preempted"): {"main;compute;[preempted]": 1_300_000},
    }
    tab.open(labelled(weights, Unit.MICROSECONDS, "wall", duration_ns=600_000_000))
    assert tab.text("#facts") == "5.20 s in 0.6 s, summed over threads, 25.0% running, 50.0% blocked, 25.0% preempted"
    assert tab.point(0.1, 2) == "compute: 2.60 s (50.0%), 50.0% running, 50.0% preempted"
    assert tab.point(0.9, 2) == "read: 2.60 s (50.0%), 100.0% blocked"
    running, blocked = (set(tab.pixels("#canvas", across, 2 * ROW + 3, 6)) for across in (0.2, 0.8))
    assert (len(running), len(blocked)) == (1, 2)  # plain, and striped
    assert tab.rows()[0][4:] == ["2.60 s", "read"] and tab.texts("th")[4] == "Waiting"
    tab.choose("state", "running")
    assert tab.names() == ["compute", "main"]


def test_an_inlined_frame_is_marked_and_is_one_method_with_its_compiled_self(tab):
    tab.open(profile_of({"A.B::Run;A.B::Add_[i];[GC];libcoreclr.so+0x10": 60, "A.B::Run;A.B::Add": 40}))
    assert {"A.B::Add [inlined]", "A.B::Add", "[GC]"} <= set(tab.painted_labels())
    assert tab.point(0.8, 2).startswith("A.B::Add [inlined]: 60")
    tab.show_list("all")
    assert sorted(tab.names()) == ["A.B::Add", "A.B::Run", "[GC]"]


def test_a_difference_does_not_show_a_change_of_inlining(tab):
    tab.compare(profile_of({"A.B::Run;A.B::Add_[i];f": 60}), profile_of({"A.B::Run;A.B::Add;f": 60}))
    assert tab.point(0.5, 2).startswith("A.B::Add: 60 samples (100.0%) before, 60")


def test_runs_that_differ_by_a_framework_frame_near_the_root_share_their_paths(tab):
    wrapped = "start;System.Host::Run;System.Context::Flow;Microsoft.Web::Serve"
    before = profile_of({f"{wrapped};A.B::Price": 375, f"{wrapped};A.B::Tax": 100, "start;A.B::Old": 25})
    plain = "start;System.Host::Run;Microsoft.Web::Serve"
    tab.compare(before, profile_of({f"{plain};A.B::Price": 272, f"{plain};A.B::Tax": 228}))
    assert tab.point(0.2, 4) == "A.B::Price: 375 samples (75.0%) before, 272 samples (54.4%) after: -103"
    red, _, blue = tab.colour(0.2, 4)
    assert blue > red and "line up the paths" in tab.text("#caveats")
    assert (tab.search("price"), tab.text("#place")) == (
        "Matched 375 samples (75.0%) before, 272 samples (54.4%) after: -103",
        "1 match",
    )
    # The frame that the graph leaves out keeps its figures and its callers.
    assert tab.search("flow").startswith("Matched 475 samples (95.0%) before, 0 samples")
    tab.click_row("System.Context::Flow")
    assert tab.point(0.5, 2).startswith("System.Host::Run: 475 samples")


def test_a_method_that_moved_to_another_caller_is_neither_new_nor_gone(tab):
    tab.compare(profile_of({"A.B::Old;A.B::Price": 375}), profile_of({"A.B::New;A.B::Price": 272}))
    assert tab.point(0.5, 1).endswith("+272, new")
    assert tab.point(0.5, 2).endswith("+272. It grew on this path, but over all paths the method shrank (-103).")
    assert "new" not in tab.text("#tip")
    tab.press("b")
    assert tab.point(0.5, 1).endswith("-375, gone") and tab.point(0.5, 2).endswith("after: -375")
    assert "gone" not in tab.text("#tip")
    for choice, names in (("new", ["A.B::New"]), ("gone", ["A.B::Old"])):
        tab.show_list(choice)
        assert (tab.names(), tab.view) == (names, f"widths=before&list={choice}")


def test_the_table_of_waits_opens_with_the_applications_longest_wait_and_a_phone_shows_its_time(tab):
    waiting = ";".join(f"System.Threading.Wait::Step{step}" for step in range(25)) + ";futex_[k]"
    stacks = {
        f"System.Pool::Run;A.B::Serve;A.B::Report;{waiting}": 12_000_000,
        "System.Pool::Run;A.B::Serve;A.B::Brief": 7_000,
        f"A.P::Main;Microsoft.AspNetCore.Builder.WebApplication::Run;{waiting}": 13_000_000,
    }
    tab.open(profile_of(stacks, Unit.MICROSECONDS, "offcpu", duration_ns=13 * 10**9))
    assert tab.rows()[:2] == [
        ["12.00 s", "48.0%", "12.00 s", "48.0%", "A.B::Report"],
        ["7.00 ms", "<0.1%", "7.00 ms", "<0.1%", "A.B::Brief"],
    ]
    assert tab.names()[2:] == ["A.P::Main", "A.B::Serve"]  # which tie, and so go by their totals
    assert tab.text("#more") == "52.0% has no application method, or is a wait for shutdown."
    tab.resize(390)
    assert tab.text("tbody tr").split() == ["12.00", "s", "12.00", "s", "A.B::Report"]
    tab.show_list("all")
    assert tab.names()[:3] == ["futex", "A.B::Brief", "System.Threading.Wait::Step0"]
