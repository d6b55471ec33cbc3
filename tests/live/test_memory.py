"""dotnet-memory, and snapshots that only read. tests/soak has these on each runtime with each collector."""

import re
import signal

import psutil
import pytest

from harness.cgroups import MemoryCgroup
from harness.containers import Container
from harness.footprint import (
    SOME_SETUPS,
    assert_accounts_agree_with_the_programs,
    assert_same_as_the_runtimes_own_snapshot,
    counts_of,
    footprint,
    memory_of,
)
from harness.generated_heaps import generated_heap
from harness.programs import Tool, run, start_target


@pytest.mark.parametrize(("version", "collector"), SOME_SETUPS)
def test_the_parts_add_up_and_agree_with_the_gc_and_with_malloc(version, collector):
    with footprint(version, collector, DOTNET_EnableDiagnostics="0", DOTNET_GCHeapHardLimit="40000000") as target:
        report = assert_accounts_agree_with_the_programs(target)
        assert report["resident_bytes"] == pytest.approx(psutil.Process(target.pid).memory_info().rss, rel=0.02)
    assert report["gc"]["hard_limit_bytes"] == 1 << 30
    assert report["gc"]["pinned"][0]["name"] == "System.Char[]" and report["gc"]["pinned"][0]["count"] >= 600


@pytest.mark.parametrize(
    ("order", "said"),
    [
        ("pin 600", r"is holes between objects\..* 60\d pinned objects, mostly System\.Char\[\].*pinned: true"),
        ("arenas 3", r"is freed blocks that malloc keeps\. This is no leak.*MALLOC_ARENA_MAX"),
        ("orders 1000000", r"is objects\. The largest type on the heap is System\.Byte\[\].*dotnet-heapshot \d+"),
    ],
)
def test_the_largest_part_is_explained(order, said):
    with footprint() as target:
        target.ask(order)
        shown = " ".join(run("dotnet-memory", target.pid).stdout.split())
    assert re.search(rf" 1\. [\d.]+ MiB {said}", shown) and "dead objects included" in shown


def test_growth_names_the_leak_and_its_holder_and_not_the_garbage():
    with footprint() as target, Tool("dotnet-memory", "--json", target.pid, 600) as tool:
        for order in "garbage 25", "leak 100003", "malloc 1":
            target.ask(order)
    (report,) = tool.result.reports
    grown = {row["name"]: row for row in report["growth"]["types"]}
    assert (grown["Demo.Leaked"]["count_change"], grown["Demo.Leaked"]["root_path"][0][:22]) == (
        100_003,
        "static Demo.Footprint.",
    )
    assert grown["System.Byte[]"]["bytes_change"] < 200_000
    assert report["growth"]["parts"]["malloc_used"] == pytest.approx(120 << 20, rel=0.02)
    assert [each["part"] for each in report["advice"]] == ["malloc_used", "gc_objects"]


def test_a_leak_of_assemblies_is_told_from_other_native_memory():
    with footprint() as target, Tool("dotnet-memory", target.pid, 600) as tool:
        target.ask("assemblies 500")
    assert re.search(r"It loaded 5\d\d more assemblies", " ".join(tool.result.stdout.split()))


@pytest.mark.parametrize(("seed", "setup"), list(enumerate(SOME_SETUPS)))
@pytest.mark.checkered
def test_a_generated_heap_is_as_the_runtime_lists_it(seed, setup, tmp_path):
    assert_same_as_the_runtimes_own_snapshot(generated_heap(seed, tmp_path), *setup)


@pytest.mark.parametrize("collector", ["workstation", "DATAS"])
def test_a_leak_is_whole_or_marked_while_the_gc_runs(collector):
    with footprint(collector=collector) as target:
        target.ask("churn 300")
        for _ in range(2):
            leaked = int(target.ask("leak 30000"))
            report = run("dotnet-heapshot", "--json", target.pid).reports[0]
            assert counts_of(report).get("Demo.Leaked") == leaked or report["warnings"]


def test_old_garbage_is_listed_and_not_counted():
    with footprint() as target:
        target.ask("garbage 9")
        report, shown = (run("dotnet-heapshot", *json, target.pid) for json in (["--json"], []))
    assert report.reports[0]["unreached"][0]["name"] == "System.Byte[]"
    assert 7 * 100_000 < report.reports[0]["unreached"][0]["bytes"] < 9 * 100_000
    assert "of old objects that are dead, or moved while reading" in shown.stdout


@pytest.mark.parametrize("command", ["dotnet-memory", "dotnet-heapshot"])
def test_a_target_at_its_limit_neither_collects_nor_grows(command):
    with MemoryCgroup() as cgroup, footprint(prefix=cgroup.prefix) as target:
        target.ask("orders 300007")
        collections, process = target.ask("collections"), psutil.Process(target.pid)
        cgroup.leave(20)
        before = process.memory_info().rss
        assert counts_of(run(command, "--json", target.pid).reports[0])["Demo.Order"] == 300_007
        assert process.memory_info().rss - before <= 2 << 20
        assert target.ask("collections") == collections


def test_in_a_tight_cgroup_that_we_share_a_snapshot_is_a_census():
    with MemoryCgroup() as cgroup, footprint(prefix=cgroup.prefix) as target:
        target.ask("orders 1000003")
        cgroup.leave(150)
        (report,) = run("dotnet-heapshot", "--json", target.pid, prefix=cgroup.prefix).reports
        assert target.ask("orders 0") == "1000003"
    assert counts_of(report)["Demo.Order"] == 1_000_003 and "only a census" in report["warnings"][0]


def test_a_container_and_a_stopped_process(tmp_path):
    with Container(tmp_path, "Hoard.cs") as target:
        target.ask("orders 1009")
        psutil.Process(target.inner_pid).send_signal(signal.SIGSTOP)
        report = memory_of(target.inner_pid)
        assert counts_of(report)["Demo.Order"] == 1009 and report["parts"]["unknown"] < 0.02 * report["resident_bytes"]


def test_an_old_runtime_has_its_native_parts_and_says_what_it_lacks():
    with start_target("Hoard.cs", "3.1") as target:
        report = memory_of(target.pid)
    assert report["parts"]["malloc_used"] > 0 and report["types"] == []
    assert "it needs .NET 6 to 10" in report["warnings"][0]
