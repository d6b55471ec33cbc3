"""dotnet-triage on services in which nothing is hot. tests/soak has each on each runtime and with each GC."""

import itertools
import re
import shlex
import socket
import time

import pytest
from pytest import approx

from harness import dotnet
from harness.cgroups import CpuCgroup
from harness.incidents import OUTAGES, found, outage, triage
from harness.programs import Tool, run, start_target

SETTINGS = itertools.cycle(itertools.product("01", dotnet.CURRENT))


@pytest.mark.statistical
@pytest.mark.checkered
@pytest.mark.parametrize(("name", "server_gc", "version"), [(name, *next(SETTINGS)) for name in OUTAGES])
def test_an_outage_is_named_with_its_method_and_a_command_that_works(name, server_gc, version):
    with outage(name, version=version, DOTNET_gcServer=server_gc) as target:
        time.sleep(2 if name == "revocation" else 0.5)
        report = triage(target, seconds=5)
        assert OUTAGES[name].is_among_first_two(report), report
        command = shlex.split(report["findings"][0]["next"])
        if command[0] == "dotnet-profile":
            Tool(*command).stop()
        else:
            run(*command)
    assert "stack-storage-full" not in report["warning_codes"]
    if name == "cache":
        rate = re.search(r"grow by ([\d.]+) MiB a second", report["findings"][0]["summary"])[1]
        assert float(rate) == approx(19.07, rel=0.15)
        assert report["findings"][0]["resource"] == "heap"
    if name == "semaphore":
        assert report["metrics"]["requests_per_second"] == approx(10, abs=1.5)
        assert report["metrics"]["oldest_request_seconds"] > 5 and report["metrics"]["running_requests"] > 50


@pytest.mark.statistical
def test_each_slow_route_is_listed_with_its_own_method_and_streams_are_not():
    with outage("slow", "chat") as target:
        time.sleep(1)
        report = triage(target, seconds=4)
    assert found(report) == [("slow-route", f"Outages.Payments::{name}Async") for name in ("Refund", "Charge")]
    assert report["metrics"]["long_lived_requests"] >= 2


@pytest.mark.statistical
def test_streams_and_a_cache_that_levels_off_are_healthy():
    with outage("chat", "bounded-cache") as target:
        assert triage(target, seconds=6)["findings"] == []


@pytest.mark.statistical
@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_an_idle_service_is_asked_nothing_and_its_quota_never_stops_it(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    with (
        CpuCgroup() as cgroup,
        outage("idle", version=version, prefix=cgroup.prefix, TMPDIR=str(folder), DOTNET_TieredCompilation="0") as it,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        path = next(folder.glob("dotnet-diagnostic-*"))
        path.unlink()
        listener.bind(str(path))
        listener.listen()
        listener.setblocking(False)
        cgroup.allow(0.1)
        shown = run("dotnet-triage", it.pid, 2).stdout
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "its quota stopped it in 0 of" in shown
    assert shown.strip().endswith("No findings: it looks healthy.")


@pytest.mark.statistical
@pytest.mark.parametrize("way", ["a small quota", "diagnostics off"])
@pytest.mark.checkered
def test_failures_are_found_without_a_session(way):
    with CpuCgroup() as cgroup:
        variables = {"DOTNET_EnableDiagnostics": str(int(way == "a small quota")), "DOTNET_TieredCompilation": "0"}
        with outage("failing", prefix=cgroup.prefix, **variables) as target:
            time.sleep(1.5)
            cgroup.allow(0.5 if way == "a small quota" else 8)
            report = triage(target)
    assert found(report) == [("errors", "Outages.Payments::Pay")]
    assert report["metrics"]["exceptions_per_second"] == approx(10, abs=1.5)
    assert report["metrics"]["server_errors_per_second"] is None


@pytest.mark.parametrize("version", ["3.1", "6.0"])
def test_a_runtime_whose_locks_cannot_be_read_is_never_called_healthy(version):
    with start_target("Busy.cs", version) as target:
        shown = run("dotnet-triage", target.pid, 0.5).stdout
    assert "healthy" not in shown
    assert re.fullmatch(r"No findings, but these could not be ruled out: deadlock, .*", shown.strip().splitlines()[-1])


def test_a_death_is_the_first_finding():
    with outage("static-constructor") as target:
        tool = Tool("dotnet-triage", "--json", target.pid, 600)
        target.popen.kill()
        (report,) = tool.wait(status=None).reports
    assert report["findings"][0]["kind"] == "died"
    assert "deadlock" in [each["kind"] for each in report["not_checked"]]


def test_threads_follows_async_iterators_and_static_constructors_and_keeps_the_frames_that_tell():
    with outage("upload", "static-constructor", "revocation") as target:
        time.sleep(1.5)
        shown = run("dotnet-threads", target.pid).stdout
    assert re.search(r"Uploads::Lines \(.*\n.*Uploads::Readings \(.*\n.*Uploads::Ingest \(", shown)
    assert "1 deadlock" in shown and re.search(r"constructor of Outages.Settings\+Values\), held by .*, for \d", shown)
    assert "DownloadCrl" in shown


def test_a_profile_shows_messages_only_when_asked():
    with outage("failing") as target:
        plain, full = (
            run("dotnet-profile", "-f", "-e", "exception", *more, target.pid, 1) for more in ([], ["--messages"])
        )
    assert "no database" not in plain.stdout
    assert full.weight("Outages.Payments::Pay", "System.InvalidOperationException: no database")
