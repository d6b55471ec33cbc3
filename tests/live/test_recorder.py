"""dotnet-recorder, on a service whose spikes and deaths are known. tests/soak has the long runs."""

import datetime
import re
import shlex
import signal
import subprocess
import time

import pytest
from pytest import approx

from harness import dotnet
from harness.cgroups import MemoryCgroup
from harness.deaths import dying
from harness.leftovers import eventually, traces
from harness.namespaces import idle_processes, in_own_pid_namespace
from harness.programs import Tool, run
from harness.spiking import SPIKES, Recorder, spiking, told


@pytest.mark.statistical
@pytest.mark.parametrize(("version", "server_gc"), [("8.0", "1"), ("10.0", "0")])
def test_each_spike_is_one_incident_with_its_cause_and_the_seconds_before(version, server_gc, tmp_path):
    with (
        spiking(version, "fill 2500000", "light", DOTNET_gcServer=server_gc) as target,
        Recorder(tmp_path, "--slower-than", 700, target.pid) as recorder,
    ):
        time.sleep(2.5)
        for order, expected in SPIKES.items():
            began_ms = int(target.ask(order))
            incident = recorder.next_incident()
            assert (told(incident), incident["pid"]) == (expected, target.pid)
            assert incident["time_ns"] / 1e6 == approx(began_ms, abs=1100 if "errors" in expected else 200)
    lock, pause, errors, _ = incidents = recorder.incidents()
    assert sorted(name for each in incidents for name in each["files"]) == sorted(it.name for it in tmp_path.iterdir())
    assert {it.stat().st_mode & 0o777 for it in tmp_path.iterdir()} == {0o600}
    assert "Most wait in Spiking.Prices::Look (Spiking.cs:24)" in lock["summary"]
    assert "the stock is gone" in errors["summary"] and "generation 2" in pause["summary"]

    text = recorder.path(lock, ".txt").read_text()
    assert re.search(r"threads waiting in Spiking.Prices::Refresh +0.00 +[01]\.\d\d", text), text
    assert re.search(
        r"(p99 of GET /orders/\{id\} .* [34]|slowest of GET /orders/\{id\} .* > [234])\d\d\.\d\d ms", text
    ), text
    command = shlex.split(re.search("That stretch: (.*)", text)[1])
    assert 150_000 < run(*command).weight("Spiking.Prices::Refresh (Spiking.cs:29)") < 450_000

    saved, spike = recorder.path(lock, ".pb.gz"), datetime.datetime.fromtimestamp(lock["time_ns"] / 1e9)
    calm = "-".join((spike - datetime.timedelta(seconds=n)).strftime("%H:%M:%S.%f") for n in (2, 1))
    assert sum(run("dotnet-profile", "--from", saved, "-e", "requests", "--time", calm, "-f").folded.values()) > 30
    assert "Prices::" not in run("dotnet-profile", "--from", saved, "-e", "offcpu", "--time", calm).stdout


@pytest.mark.statistical
def test_a_fault_that_lasts_is_one_incident_and_hides_no_other(tmp_path):
    with spiking("10.0", "light") as target, Recorder(tmp_path, target.pid) as recorder:
        target.ask("deadlock")
        assert told(recorder.next_incident()) == ("deadlock", "Spiking.Orders::Ship")
        target.ask("recompute 600")
        assert told(recorder.next_incident()) == ("contention", "Spiking.Prices::Recompute")
        target.ask("break 7000")
    assert [each["kind"] for each in recorder.incidents()] == ["deadlock", "contention", "errors"]


@pytest.mark.statistical
def test_a_stall_that_ends_while_it_is_being_judged_keeps_its_holder(tmp_path):
    with spiking("10.0", "light") as target, Recorder(tmp_path, target.pid) as recorder:
        target.ask("refresh 3250")
        assert told(recorder.next_incident()) == SPIKES["refresh 400"]


def test_it_follows_a_name_across_restarts_and_holds_back_none(tmp_path):
    name = f"Restarted{time.time_ns() % 10**6}"
    with Recorder(tmp_path, "-v", "--when", "died", name) as recorder, spiking("10.0"):
        assert "none runs yet" in "".join(recorder.messages)
        for version in dotnet.CURRENT:
            with spiking(version, "light", name=name, stderr=subprocess.DEVNULL) as target:
                assert eventually(lambda: f"calls of process {target.pid}" in "".join(recorder.messages))
                if version == "10.0":
                    recorder.popen.send_signal(signal.SIGSTOP)
                    served = int(target.ask("served"))
                    assert eventually(lambda: int(target.ask("served")) > served + 50, 5)  # noqa: B023
                target.ask("crash")
                assert target.popen.wait(20) == -signal.SIGABRT
                recorder.popen.send_signal(signal.SIGCONT)
            incident = recorder.next_incident()
            assert (told(incident), incident["pid"]) == (("died", "Spiking.Program::Crash"), target.pid)
            assert incident["ending"]["exception"]["message"] == "the ledger is corrupt"
            assert "Spiking.Program::Crash" in recorder.path(incident, ".txt").read_text().split("\n\n")[2]
    assert len(recorder.incidents()) == 2


@pytest.mark.statistical
def test_an_oom_kill_has_what_had_been_growing(tmp_path):
    with MemoryCgroup() as cgroup, spiking("10.0", prefix=cgroup.prefix) as target:
        cgroup.leave(200)  # after the start, or else the GC would keep to a limit of its own
        recorder = Recorder(tmp_path, "--when", "died", target.pid)
        target.ask("leak")
        (incident,) = recorder.wait().reports
    assert (told(incident), incident["ending"]["cause"]) == (("died", "Spiking.Archive::Leak"), "oom-kill")
    assert re.search("its GC heap grew from .* the largest type was Spiking.Node\\[\\]", incident["summary"])


def test_a_full_disk_loses_files_and_not_the_recording(tmp_path):
    on_small_disk = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size=48k tmpfs {tmp_path} && exec "$@"', "-"]
    with dying("10.0") as target, Recorder(tmp_path, target.pid, prefix=on_small_disk) as recorder:
        for _ in range(2):
            recorder.popen.send_signal(signal.SIGUSR1)
            incident = recorder.next_incident()
            assert incident["kind"] == "manual" and [name.split(".", 2)[2] for name in incident["files"]] == [
                "txt",
                "pb.gz",
            ]
        kept = {it.name for it in (tmp_path / f"/proc/{recorder.popen.pid}/root{tmp_path}").iterdir()}
    assert kept == {name for each in recorder.incidents() for name in each["files"]}
    assert recorder.result.stderr.count(".html is lost: No space left on device") == 2


def test_a_recorder_that_is_killed_leaves_nothing_in_the_service():
    with spiking("8.0", "light") as target:
        time.sleep(0.5)
        before = traces(target.pid)
        tool = Tool("dotnet-recorder", target.pid)
        assert eventually(lambda: traces(target.pid) != before)
        tool.stop(signal.SIGKILL, status=-signal.SIGKILL)
        assert eventually(lambda: traces(target.pid) == before)
        assert target.ask("export 1")


@pytest.mark.statistical
@in_own_pid_namespace
def test_among_many_processes_each_has_its_own_requests_and_a_clean_exit_is_no_incident():
    with (
        idle_processes(4) as idle,
        spiking("8.0", "light"),
        spiking("10.0", "light") as broken,
        Recorder(None, "-v", "--all") as recorder,
    ):
        idle[0].popen.stdin.close()
        assert eventually(lambda: sum("following the requests" in line for line in recorder.messages) == 2)
        broken.ask("break 1000")
        incident = recorder.next_incident()
        assert (told(incident), incident["pid"], incident["files"]) == (SPIKES["break 500"], broken.pid, [])
        broken.ask("refresh 400")
        assert told(recorder.next_incident()) == SPIKES["refresh 400"]
    assert len(recorder.incidents()) == 2
