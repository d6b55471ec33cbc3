"""Attaching costs a large process nothing, a dear probe is throttled, and a target's death is told."""

import contextlib
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe import ipc
from harness import dotnet
from harness.leftovers import eventually
from harness.probes import probe
from harness.programs import Tool, installed, pitfalls, run, start_target

SERVE = "Demo.Crowded::Serve"
PROCESS_INFO = ipc.HEADER.pack(b"DOTNET_IPC_V1", ipc.HEADER.size, 4, 0)
NO_TIERS = {"DOTNET_TieredCompilation": "0"}


@pytest.mark.statistical
@pytest.mark.parametrize("version", ["6.0", "8.0"])  # the rundown of these is the dearest
@pytest.mark.checkered
def test_no_command_stalls_the_jit_of_a_large_process(version):
    with start_target("Crowded.cs", version, 0, 40_000) as target:
        target.ask("worst")
        results = [run("dotnet-profile", "--lines", target.pid, 0.3)]
        with Tool("dotnet-trace-probe", "--json", target.pid, SERVE) as probe:
            target.ask("serve 20")
            _, blocked_ms = target.ask("worst").split()
            target.popen.stdin.close()  # it exits before the callers are looked up
            results.append(probe.wait())
    assert float(blocked_ms) < 50  # a rundown blocks it for over 500
    assert not any("rundown" in result.stderr for result in results)
    (method,) = probe.result.reports[0]["methods"]
    assert (method["calls"], method["exact"]) == (20, True)
    assert method["stacks"][0]["frames"][:3] == [SERVE, "Demo.Crowded::Obey", "Demo.Crowded::Main"]


def test_a_long_rundown_waits_for_its_flag_and_is_announced():
    with start_target("Emitter.cs", "3.1") as target:
        target.ask("keep 4000")
        unasked = run("dotnet-profile", target.pid, 0.1).stderr
        triage = run("dotnet-triage", target.pid, 0.5).stderr + run("dotnet-threads", target.pid, status=None).stderr
        lines = run("dotnet-profile", "-v", "--rundown", target.pid, 0.1).stderr.splitlines()
    assert "--rundown allows it" in unasked and "Asking process" not in unasked + triage
    notice, opening = (next(at for at, line in enumerate(lines) if text in line) for text in ("Asking", "opened an"))
    assert notice < opening and "up to 64 MiB" in lines[notice]


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_a_plain_profile_and_a_probe_never_connect_to_the_diagnostics_socket(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    with pitfalls(version, TMPDIR=str(folder)) as target, socket.socket(socket.AF_UNIX) as listener:
        path = next(folder.glob("dotnet-diagnostic-*"))
        path.unlink()
        listener.bind(str(path))
        listener.listen()
        listener.setblocking(False)
        with Tool("dotnet-profile", target.pid) as profile:
            report = probe(target, "Pitfalls::Find", orders=["delegate 300", "find 3"])
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert profile.result.weight("Demo.Delegated::Query") and report["::Find"]["calls"]


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_a_stuck_lock_of_the_event_sources_is_seen_before_it_can_wedge_the_diagnostics_server(version):
    with pitfalls(version) as target, Process(target.pid) as process:
        target.ask("deadlock")
        run("dotnet-profile", target.pid, 0.1)
        assert "does not let go of" in run("dotnet-profile", "-e", "alloc", target.pid, 0.1, status=1).stderr
        (report,) = run("dotnet-triage", "--json", target.pid, 0.5).reports
        with contextlib.closing(ipc.connect(process)) as connection:
            connection.stream.sendall(PROCESS_INFO)
            connection.stream.settimeout(5)
            assert connection.stream.recv(13) == b"DOTNET_IPC_V1"
    assert report["findings"][0]["kind"] == "deadlock"


@pytest.mark.parametrize("ending", ["duration", "signal"])
@pytest.mark.statistical
def test_a_reader_that_stalls_does_not_keep_a_probe_attached(ending):
    with pitfalls() as target:
        target.ask("cost 1")
        duration = ["-D", "2"] if ending == "duration" else []
        command = [installed("dotnet-trace-probe"), "--each", "--arg", "i", *duration, str(target.pid), "Pitfalls::Hot"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tool:
            assert any(line.startswith("Tracing") for line in tool.stderr)
            assert int(target.ask("cost 5000")) > 200  # its lines are more than the pipe holds
            time.sleep(0.5)
            if ending == "signal":
                tool.terminate()
            assert eventually(lambda: int(target.ask("cost 1000")) < 100)
            assert tool.poll() is None or ending == "signal"
            tool.kill()


def test_memory_outranks_a_perf_map_that_lies():
    name = "Names::RecalculateShippingCharges"
    with start_target("Names.cs", "8.0.4", DOTNET_PerfMapEnabled="1") as target:
        assert f"{name[:-1]}(" in Path(f"/tmp/perf-{target.pid}.map").read_text()
        with Tool("dotnet-trace-probe", "--json", target.pid, name) as probe:
            target.ask("0")
        with Tool("dotnet-profile", "-F", 999, target.pid) as profile:
            target.ask("5000000")
    (method,) = probe.result.reports[0]["methods"]
    assert (method["calls"], method["exact"]) == (20, True)
    assert profile.result.weight(name) > 0 == profile.result.weight(name[:-1])


@pytest.mark.parametrize(("depth", "exact"), [(5, True), (500, False)])
@pytest.mark.statistical
def test_the_throttle_goes_by_the_cost_of_a_hit(depth, exact):
    with start_target("Costly.cs", **NO_TIERS) as target:
        with Tool("dotnet-trace-probe", "--json", "--max-rate", 4000, target.pid, "Costly::Leaf") as probe:
            target.ask(f"call {depth} 2000 2000")
        with Tool("dotnet-profile", "-e", "malloc", "--max-rate", 4000, target.pid) as profile:
            target.ask(f"malloc {depth} 2000 2000")
    assert probe.result.reports[0]["methods"][0]["exact"] is exact
    assert ("is an estimate" not in profile.result.stderr) is exact


@pytest.mark.parametrize("command", [["dotnet-profile"], ["dotnet-trace-probe", "Costly::Leaf"]])
def test_a_target_that_is_killed_is_said_to_be(command):
    with start_target("Costly.cs") as target, Tool(command[0], target.pid, *command[1:]) as tool:
        target.popen.send_signal(signal.SIGKILL)
        assert f"warning: process {target.pid} was killed during the run, by signal 9" in tool.wait().stderr
