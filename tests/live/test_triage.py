"""dotnet-triage on a service with known incidents. tests/soak has each of them on each runtime, for the full time."""

import contextlib
import itertools
import os
import shlex
import time
from pathlib import Path

import pytest
from pytest import approx

from harness import dotnet
from harness.cgroups import CpuCgroup, MemoryCgroup
from harness.incidents import FINDINGS, found, triage, troubled
from harness.leftovers import eventually
from harness.programs import Tool, run, start_target

pytestmark = pytest.mark.statistical  # all of these rest on samples


@pytest.mark.parametrize(("incident", "version"), list(zip(FINDINGS, itertools.cycle(dotnet.CURRENT))))
@pytest.mark.checkered
def test_an_incident_comes_first_with_its_method_and_a_command_that_works(incident, version):
    with troubled(version) as target:
        report = triage(target, "light", incident)
        assert found(report)[0] == FINDINGS[incident], report
        command = shlex.split(report["findings"][0]["next"])
        if command[0] == "dotnet-threads":
            run(*command)
        else:
            Tool(*command).stop()


def test_a_slow_route_has_its_method_though_it_is_mostly_idle():
    with troubled() as target:
        assert found(triage(target, "rare", seconds=5)) == [FINDINGS["slow"]]


def test_two_incidents_are_both_found_and_a_flood_becomes_a_count():
    with troubled() as target:
        report = triage(target, "throw", "deadlock")
    assert found(report)[:2] == [FINDINGS["deadlock"], FINDINGS["throw"]]
    assert report["warnings"] == []
    assert report["metrics"]["exceptions_per_second"] > 1000


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_a_busy_services_requests_are_sampled_with_those_that_outlast_a_sample(version):
    with troubled(version) as target:
        report = triage(target, "busy", "crowd", seconds=4)
    assert FINDINGS["slow"] in found(report)
    assert report["metrics"]["requests_estimated"]
    assert report["metrics"]["requests_per_second"] > 1000


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.parametrize("orders", [["busy"], ["listen", "busy"]], ids=["alone", "beside a monitor"])
@pytest.mark.checkered
def test_a_duty_cycle_gives_the_rate_of_requests(version, orders):
    with troubled(version, DOTNET_TieredCompilation="0") as target:
        for order in orders:
            target.ask(order)
        with Tool("dotnet-triage", "--json", target.pid, 600) as tool:
            before = int(target.ask("served"))
            time.sleep(4)
            rate = (int(target.ask("served")) - before) / 4
    (report,) = tool.result.reports
    assert 0.6 < report["metrics"]["requests_per_second"] / rate < 1.15  # a request takes longer while it is watched


def holds_registers(tool):
    """Counting the target's free ones would take them from the tool. Its other perf events are three for each CPU."""
    events = 0
    for descriptor in Path(f"/proc/{tool.popen.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            events += descriptor.readlink().name == "anon_inode:[perf_event]"
    return events > 3 * os.cpu_count()


def hooks_receives(tool):
    def description(path):
        with contextlib.suppress(OSError):
            return path.read_text()

    descriptions = filter(None, map(description, Path(f"/proc/{tool.popen.pid}/fdinfo").iterdir()))
    return any("tcp_rcv_space_adjust" in each for each in descriptions)


def test_debug_registers_and_socket_hooks_are_given_back_between_samples_and_taken_again():
    with troubled(DOTNET_TieredCompilation="0", DOTNET_ReadyToRun="0") as target:
        target.ask("busy")
        with Tool("dotnet-triage", "--json", target.pid, 600) as tool:
            for holds in holds_registers, hooks_receives:
                assert eventually(lambda: not holds(tool))  # noqa: B023
                assert eventually(lambda: holds(tool))  # noqa: B023
    assert tool.result.reports[0]["metrics"]["requests_estimated"]


def test_a_cpu_quota():
    with CpuCgroup() as cgroup, troubled(prefix=cgroup.prefix) as target:
        target.ask("hot")
        cgroup.allow(0.1)
        report = triage(target, seconds=4)
    assert found(report)[0] == ("throttled", FINDINGS["hot"][1])
    assert report["metrics"]["cpu_quota_cores"] == report["metrics"]["cpu_available_cores"] == 0.1
    assert report["metrics"]["cpu_cores"] == approx(0.1, abs=0.04)


def test_memory_that_is_nearly_full():
    with MemoryCgroup() as cgroup, troubled(prefix=cgroup.prefix) as target:
        target.ask("hoard")
        cgroup.leave(35)
        report = triage(target)
    assert found(report) == [("memory", None)]
    assert report["metrics"]["heap_bytes"] > 400 << 20


def test_a_healthy_service_has_no_finding_and_says_so():
    with troubled(DOTNET_TieredCompilation="0") as target:
        report = triage(target, "light")
        shown = run("dotnet-triage", target.pid, 2).stdout
    assert (report["findings"], report["warnings"]) == ([], [])
    unknown = {name for name, value in report["metrics"].items() if value is None}
    assert unknown <= {"cpu_quota_cores", "periods", "throttled_periods", "heap_limit_bytes"}
    assert 5 < report["metrics"]["requests_per_second"] <= 100
    assert "No findings: it looks healthy." in shown and "of GET /items/{id}" in shown


def test_with_diagnostics_off_it_finds_what_memory_tells_and_says_what_is_left_out():
    with troubled(DOTNET_EnableDiagnostics="0") as target:
        report = triage(target, "hot", "deadlock", "starve")
    findings = [each for each in found(report) if each != ("stuck", FINDINGS["starve"][1])]  # after a slow start
    assert findings[:3] == [FINDINGS["deadlock"], FINDINGS["starve"], FINDINGS["hot"]]
    assert report["metrics"]["exceptions_per_second"] == 0
    assert "errors" in [each["kind"] for each in report["not_checked"]]


def test_another_monitors_counters_keep_their_interval():
    with troubled() as target:
        target.ask("monitor")
        report = triage(target, "light")
        assert target.ask("monitor") == "0"
    assert report["metrics"]["allocated_bytes_per_second"] > 0


def test_intervals_on_a_runtime_whose_memory_cannot_be_read():
    with start_target("Busy.cs", "3.1") as target:
        target.send("burn 60000")
        reports = run("dotnet-triage", "--json", "-i", 1.5, target.pid, 3).reports
    assert reports[0]["findings"][0]["kind"] == "cpu"
    assert "locks-unknown" in reports[0]["warning_codes"]
