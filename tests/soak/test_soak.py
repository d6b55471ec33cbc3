"""The long runs, for `make soak`. The target throws and collects all the time, and checks its own results."""

import os
import statistics
import time

import psutil
import pytest

from harness.leftovers import eventually, traces
from harness.namespaces import in_own_pid_namespace, run_job
from harness.programs import Tool, run, start_target
from harness.workloads import web_service

CYCLES = 100
CALLS = 1009
MIB = 1 << 20

pytestmark = pytest.mark.timeout(1800)


def profile(target, _folder):
    with Tool("dotnet-profile", "-F", 499, target.pid) as tool:
        target.ask("spin 100")
    assert tool.result.weight("Demo.Stress::Obey", "Demo.Stress::Spin")


def trace_probe(target, _folder):
    with Tool("dotnet-trace-probe", "--json", "--latency", target.pid, "Stress::Counted", "Stress::Sum") as tool:
        target.ask(f"work {CALLS}")
    assert {method["name"]: method["calls"] for method in tool.result.reports[0]["methods"]}[
        "Demo.Stress::Counted"
    ] == CALLS


def heapshot(target, _folder):
    assert any(
        row["name"] == "System.String" for row in run("dotnet-heapshot", "--json", target.pid).reports[0]["types"]
    )


def mapgen(target, folder):
    run("dotnet-mapgen", "merge", "-o", folder / "perf.map", target.pid)
    assert b"Demo.Stress::Sum" in (folder / "perf.map").read_bytes()


def place_probe(target, _folder):
    assert "perf probe" in run("dotnet-place-probe", "--dry-run", target.pid, "System.Version::Parse").stdout


@pytest.fixture
def target():
    with start_target("Stress.cs", DOTNET_TieredCompilation="0") as target:
        target.ask("load 2")
        yield target
        rounds, wrong = map(int, target.ask("health").split())
        assert rounds > 1000
        assert wrong == 0


def assert_steady(readings, slack):
    """The first quarter is left out, as the time to warm up."""
    quarter = len(readings) // 4
    early, late = statistics.median(readings[quarter : 2 * quarter]), statistics.median(readings[-quarter:])
    print(f"from {early:,} to {late:,}")
    assert late <= early + slack


@pytest.mark.parametrize("cycle", [profile, trace_probe, heapshot, mapgen, place_probe])
def test_a_hundred_cycles_leave_the_target_as_it_was(target, cycle, tmp_path):
    before = traces(target.pid)
    memory = []
    for _ in range(CYCLES):
        cycle(target, tmp_path)
        memory.append(psutil.Process(target.pid).memory_info().rss)
    assert eventually(lambda: traces(target.pid) == before)
    assert_steady(memory, 4 * MIB)


def test_memory_and_open_files_stay_flat_over_ten_minutes(target, tmp_path):
    memory, files = [], []
    with Tool("dotnet-profile", "-i", 5, "-F", 499, "-o", tmp_path / "%t.pb.gz", target.pid) as tool:
        for _ in range(120):
            time.sleep(5)
            memory.append(psutil.Process(tool.popen.pid).memory_info().rss)
            files.append(psutil.Process(tool.popen.pid).num_fds())
    assert len(list(tmp_path.iterdir())) >= 120
    assert_steady(memory, 3 * MIB)
    assert_steady(files, 0)


@in_own_pid_namespace
def test_a_thousand_brief_processes_leave_memory_and_open_files_flat():
    memory, files = [], []
    with Tool("dotnet-profile", "--all", "-i", 5, "-o", "/dev/null") as tool:
        ours = psutil.Process(tool.popen.pid)
        for _ in range(1000):
            run_job("burn 150")
            memory.append(ours.memory_info().rss + sum(relay.memory_info().rss for relay in ours.children()))
            files.append(ours.num_fds())
    assert_steady(memory, 5 * MIB)
    assert_steady(files, 40)  # those of one process, since up to two seconds' worth are open at any time


def test_ten_minutes_of_a_busy_services_timeline_stay_within_400_mib(tmp_path):
    path = tmp_path / "x.pb.gz"
    with web_service() as service:
        events = "cpu-clock,offcpu,alloc,gc"
        with Tool("dotnet-profile", "-e", events, "--timeline", "-o", path, service.pid, 600) as tool:
            _, status, usage = os.wait4(tool.popen.pid, 0)
    print(f"{usage.ru_maxrss / 1024:.0f} MiB, {path.stat().st_size / MIB:.1f} MiB on disk\n{tool.result.stderr}")
    assert (status, usage.ru_maxrss * 1024 < 400 * MIB) == (0, True)
    assert run("dotnet-profile", "--from", path, "--time", "590-600").weight("Shop.Catalog::Find")
