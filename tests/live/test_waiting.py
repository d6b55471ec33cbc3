"""-e offcpu and -e wall, against waits that the target times itself."""

import os
import re
import time
from pathlib import Path

import pytest
from pytest import approx

from dotnet_bpf.collect.events import OffCpuEvent
from dotnet_bpf.kernel.bpf import features
from dotnet_bpf.process.live import Process
from dotnet_bpf.run.profiler import ProfileRequest, Subject, open_profiler
from dotnet_bpf.targets.tracker import Follow
from harness import dotnet
from harness.programs import Result, Tool, run, start_target

LONG, SHORT, NAP, WORK, BLOCKED = (f"Demo.Waits::{name}" for name in ("Long", "Short", "Nap", "Work", "WaitForResult"))


def timed(target, order):
    return [int(microseconds) for microseconds in target.ask(order).split()]


def seconds_left_out(result):
    return float(re.search(r"([\d.]+) s of idle", result.stderr)[1])


def switches_of(pid, name):
    """How often the thread of that name has left a CPU."""
    status = next(
        text for path in Path(f"/proc/{pid}/task").glob("*/status") if f"\t{name}\n" in (text := path.read_text())
    )
    return re.findall(r"ctxt_switches:\s*(\d+)", status)


@pytest.mark.parametrize("version", ["6.0", *dotnet.CURRENT])
@pytest.mark.statistical
def test_sleeps_add_up_and_idle_threads_are_left_out(version):
    with start_target("Waits.cs", version) as target:
        for order in ("idle", "sleep 1"):
            target.ask(order)
        with Tool("dotnet-profile", "-e", "offcpu", target.pid) as tool:
            long, short = timed(target, "sleep 30")
    result = tool.result
    assert result.weight(LONG) + result.weight(SHORT) == approx(long + short, rel=0.05)
    assert result.weight(LONG) / (result.weight(LONG) + result.weight(SHORT)) == approx(long / (long + short), abs=0.03)
    assert result.weight("Demo.Waits::Main") > 0.9 * sum(result.folded.values())
    assert seconds_left_out(result) > 5
    frames = {frame for stack in result.folded for frame in stack}
    assert "do_syscall_64" in frames
    assert not [frame for frame in frames if re.search("bpf|trace", frame)]


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_threads_that_never_wake_have_their_whole_stacks(version):
    with start_target("Waits.cs", version) as target:
        for order in ("block", "finalize", "deep 307", "nap 300"):
            target.ask(order)
        before = switches_of(target.pid, "Deep")
        result = run("dotnet-profile", "-e", "offcpu", "--threads", target.pid, 1)
        assert switches_of(target.pid, "Deep") == before
    blocked = {stack: weight for stack, weight in result.folded.items() if BLOCKED in stack}
    duration = float(re.search(r" in ([\d.]+) s;", result.stderr)[1])
    assert list(blocked.values()) == approx([duration * 1e6] * 3, abs=0.15e6)
    assert all("start_thread" in stack[:3] or "clone3" in stack[:3] for stack in blocked)
    assert all("do_syscall_64" in stack for stack in blocked)
    assert [stack for stack in blocked if "System.Threading.ThreadPoolWorkQueue::Dispatch" in stack]
    assert [stack for stack in blocked if "Demo.Waits+Stuck::Finalize" in stack]
    assert [stack.count("Demo.Waits::Descend") for stack in blocked if stack[0].startswith("Deep/")] == [307]


def test_idle_threads_are_kept_on_request_and_short_waits_left_out():
    with start_target("Waits.cs") as target:
        target.ask("idle")
        with Tool("dotnet-profile", "-e", "offcpu", "-I", "-U", "-m", 500_000, target.pid) as tool:
            target.ask("sleep 3")
            nap, _ = timed(target, "nap 700")
    result = tool.result
    assert (result.weight(LONG), result.weight(SHORT), result.weight("do_syscall_64")) == (0, 0, 0)
    assert 700_000 <= result.weight(NAP) <= nap
    assert result.weight("System.Net.Sockets.SocketAsyncEngine::EventLoop") > 700_000
    assert "idle" not in result.stderr


@pytest.mark.statistical
def test_the_applications_idle_loops_take_one_line_and_a_saved_profile_keeps_them(tmp_path):
    saved = tmp_path / "x.pb.gz"
    with start_target("Waits.cs") as target:
        for order in ("loops", "deep 2", "nap 100"):
            target.ask(order)
        live = run("dotnet-profile", "-e", "offcpu", "-o", saved, "-o", tmp_path / "x.txt", target.pid, 1)
    for table in ((tmp_path / "x.txt").read_text(), run("dotnet-profile", "--from", saved, "--format", "table").stdout):
        assert re.search(r"3\.\d\d s of 3 threads that only waited for work is left out, in Waits::AwaitJobs;", table)
        rows = re.findall(r"(?m)^ *([\d.]+) s +[\d.]+%  (\S+) +(.*)", table)
        assert {name: float(seconds) for seconds, name, _ in rows} == approx(
            {"Demo.Waits::AwaitTurn": 5, LONG: 5, BLOCKED: 1}, rel=0.15
        ), live.stderr
        assert rows[-1][1:] == (BLOCKED, "Task::Wait, for the whole run")
    assert "Demo.Waits::AwaitJobs" in run("dotnet-profile", "--from", saved, "-I", "--format", "table").stdout


@pytest.mark.statistical
def test_a_wait_is_shared_among_the_intervals_that_it_spans(tmp_path):
    with start_target("Waits.cs") as target:
        target.ask("block")
        arguments = "-e", "offcpu", "--threads", "-i", 0.4, "-o", tmp_path / "%t.folded"
        with Tool("dotnet-profile", *arguments, target.pid) as tool:
            nap, _ = timed(target, "nap 2000")
    reports = [Result([], 0, path.read_text()) for path in tmp_path.iterdir()]
    naps = [report.weight(NAP) for report in reports]
    assert 1_985_000 <= sum(naps) <= nap  # it may be preempted after it has set its deadline, which is no blocked time
    assert max(naps) < 0.9 * nap
    assert sum(report.weight(BLOCKED) for report in reports) >= nap
    assert all(report.weight(BLOCKED) >= report.weight(NAP) - 50_000 for report in reports)
    assert "[lost]" not in "".join(report.stdout for report in reports) + tool.result.stdout


def test_a_thread_that_blocks_in_a_library_as_it_is_loaded_has_its_callers():
    library = dotnet.compile_c("stall.c", "-shared", "-fPIC", "-O2")
    with (
        start_target("Waits.cs", LD_LIBRARY_PATH=str(library.parent)) as target,
        Tool("dotnet-profile", "-e", "offcpu", target.pid) as tool,
    ):
        target.ask("library")
        target.ask("nap 1500")
    stalled = [stack for stack in tool.result.folded if "stall" in stack]
    assert stalled
    assert all("Demo.Waits::CallLibrary" in stack for stack in stalled)


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.statistical
def test_wall_counts_running_preempted_and_blocked_time_once(version):
    with start_target("Waits.cs", version) as target, start_target("Busy.cs") as rival:
        cpu = {min(os.sched_getaffinity(0))}
        for program in (target, rival):
            os.sched_setaffinity(program.pid, cpu)
        with Tool("dotnet-profile", "-e", "wall", "-F", 499, target.pid) as tool:
            rival.send("split 1500")
            work, short = timed(target, "mixed 40")
    result = tool.result
    assert result.weight(WORK) == approx(work, rel=0.1)
    assert result.weight(SHORT) == approx(short, rel=0.1)
    preempted = sum(weight for stack, weight in result.folded.items() if WORK in stack and stack[-1] == "[preempted]")
    assert 0.1 * work < preempted < result.weight(WORK)


def test_a_command_is_followed_and_its_work_is_no_wait():
    command = dotnet.dotnet_command(dotnet.compile_csharp("Waits.cs"), "10.0", "mixed 20")
    result = run("dotnet-profile", "-e", "offcpu", "--", *command, env=dotnet.environment())
    work, short = map(int, re.search(r"^(\d+) (\d+)$", result.stderr, re.MULTILINE).groups())
    assert 200_000 <= result.weight(SHORT) <= short
    assert result.weight(WORK) < 0.2 * work


@pytest.mark.parametrize("passed", [False, True], ids=["state from the task", "state from the tracepoint"])
def test_threads_that_exit_leave_no_entry(monkeypatch, passed):
    monkeypatch.setattr(features, "sched_switch_passes_state", lambda: passed)
    request = ProfileRequest([OffCpuEvent("offcpu")])
    with (
        start_target("Waits.cs") as target,
        open_profiler(request, Subject(Follow.NONE, Process(target.pid))) as profiler,
    ):
        profiler.arm()
        target.ask("churn 211")
        time.sleep(0.2)
        entries = len(profiler._runs[0].collector._waits.items())
        profiler.disarm()
        ((profile, _),) = profiler.drain()
        assert entries < len(profiler.tracker.processes[0].threads()) + 10
    assert sum(weight for stack, weight in profile.stacks.items() if NAP in (frame.name for frame in stack)) > 211_000


@pytest.mark.statistical
def test_a_recording_keeps_its_unit_and_its_sleepers(tmp_path):
    trace = tmp_path / "x.trace.json"
    with start_target("Waits.cs") as target:
        target.ask("block")
        with Tool("dotnet-profile", "-e", "wall", "-o", trace, target.pid):
            nap, _ = timed(target, "nap 300")
        assert target.ask("idle") == "done"
    result = run("dotnet-profile", "--from", trace)
    assert result.weight(BLOCKED) >= nap
    assert result.weight(NAP) == approx(nap, rel=0.1)
