"""dotnet-threads, on programs that hung before it came."""

import contextlib
import itertools
import math
import os
import re
import signal
from functools import partial
from pathlib import Path

import pytest

from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import asleep_since
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.target import Target as Traced
from dotnet_bpf.threads import awaits
from dotnet_bpf.threads.deadlocks import find_cycles, is_confirmed
from dotnet_bpf.threads.locks import Locks
from dotnet_bpf.threads.task_scan import TaskScan
from harness import dotnet
from harness.containers import Container
from harness.programs import Target, run, start_target

CHAIN = ["Demo.Jobs::WaitAsync", "Demo.Jobs::RunAsync", "Demo.Jobs::BatchAsync"]
ORDERS = "cycle 2", "cycle 3", "writer", "reader", "timed", "patient", "queue 5", "orphan", "awaits 1000", "collect"


def line_of(comment):
    rows = (dotnet.TARGETS / "Hung.cs").read_text().splitlines()
    return next(number for number, row in enumerate(rows, 1) if row.endswith(f"// {comment}"))


class Dump(dict):
    def __init__(self, pid, *options):
        super().__init__(*run("dotnet-threads", "--json", *options, pid).reports)
        self.by_name = {thread["name"]: thread for thread in self["threads"]}
        self.names = {thread["tid"]: thread["name"] for thread in self["threads"]}
        self.deadlocks = sorted(sorted(self.names[tid] for tid in cycle) for cycle in self["deadlocks"])
        self.awaits = {tuple(chain["frames"]): chain for chain in self["awaits"]}


@contextlib.contextmanager
def traced(target):
    with (
        Process(target.pid) as process,
        contextlib.closing(Traced(process, SymbolOptions(follow_jit=False))) as program,
    ):
        yield program


def tellers(count):
    return [f"teller {number} in a cycle of {count}" for number in range(count)]


@pytest.fixture(scope="module", params=["8.0", "9.0", "10.0"])
def hung(request):
    with start_target("Hung.cs", request.param) as target:
        target.has_new_lock = request.param != "8.0"
        for order in (*ORDERS, *["newlock"] * target.has_new_lock):
            target.ask(order)
        target.dump = Dump(target.pid)
        yield target


def test_each_cycle_is_a_deadlock_unless_it_has_a_timeout(hung):
    dump, mixed = hung.dump, ["reader", "writer", *["newlock"] * hung.has_new_lock]
    assert dump.deadlocks == sorted([tellers(2), tellers(3), *([f"{name} 0", f"{name} 1"] for name in mixed)])
    for number, name in enumerate(tellers(3)):
        thread = dump.by_name[name]
        assert (thread["state"], thread["lock"]["type"]) == ("blocked", "Demo.Account")
        assert dump.names[thread["waits_for"]] == tellers(3)[(number + 1) % 3]
        assert thread["lines"][thread["frames"].index("Demo.Hung::Transfer")]["line"] == line_of("transfer")
    for name in ("timed", "patient", *mixed):
        assert dump.names[dump.by_name[f"{name} 1"]["waits_for"]] == f"{name} 0"
    assert dump["warnings"] == []


def test_a_lock_has_its_holder_or_is_known_to_be_abandoned(hung):
    threads = hung.dump["threads"]
    assert [hung.dump.names[each["waits_for"]] for each in threads if each["name"] == "waiter"] == ["holder"] * 5
    assert [each["name"] for each in threads if each["lock"] and each["lock"]["abandoned"]] == ["orphan"]
    assert all(each["frames"] for each in threads)


def test_three_hung_calls_among_a_thousand_have_their_awaiters_and_lines(hung):
    found = hung.dump.awaits
    assert {frames: chain["count"] for frames, chain in found.items()} == {tuple(CHAIN): 3, ("Demo.Jobs::Forget",): 1}
    assert [place["line"] for place in found[tuple(CHAIN)]["lines"]] == list(map(line_of, ("reply", "run", "batch")))


def test_the_text_leads_with_deadlocks_groups_equal_stacks_and_wakes_no_thread(hung):
    sleepers = [tid for tid, name in hung.dump.names.items() if name in ("holder", ".NET EventPipe", *tellers(2))]
    before = [asleep_since(hung.pid, tid) for tid in sleepers]
    _, first, *others, last = run("dotnet-threads", hung.pid).stdout.split("\n\n")
    assert [asleep_since(hung.pid, tid) for tid in sleepers] == before and len(set(before) - {None}) == 4
    assert first.startswith("DEADLOCK of 2 threads:\n  teller 0 in a cycle of 2 (tid ")
    assert f"Demo.Hung::Transfer (Hung.cs:{line_of('transfer')})" in first
    (queue,) = (section for section in others if section.startswith("5 threads, waiter"))
    assert re.search(
        r"lock \(Demo.Account\), held by holder .*\n  holder .*: blocked(, for .* s)?\n.*Demo.Hung::Hold",
        queue,
        re.DOTALL,
    )
    assert re.fullmatch(r"\d+ idle threads: .*\n", last)


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_a_busy_program_has_no_deadlock_in_thousands_of_readings(version):
    with start_target("Hung.cs", version) as target:
        for order in ("spin", "contend 2"):
            target.ask(order)
        dump = Dump(target.pid, "--no-async")
        assert dump.deadlocks == [] and "Demo.Hung::Spin" in dump.by_name["spinner"]["frames"]
        with traced(target) as program:
            wait_of = partial(Locks(program.process, program.clr).wait_of, stack=())
            rivals, readings = [tid for tid, name in dump.names.items() if name in ("left", "right")], 0
            while readings < 2000:
                waits = {tid: wait for tid in rivals if (wait := wait_of(tid))}
                readings += bool(waits)
                assert not any(
                    is_confirmed(each, wait_of, partial(asleep_since, target.pid)) for each in find_cycles(waits)
                )


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.parametrize("server", ["0", "1"])
@pytest.mark.parametrize("library", [{}, {"DOTNET_GCName": "libclrgc.so"}], ids=["built in", "libclrgc"])
@pytest.mark.statistical
def test_a_search_that_a_gc_may_have_spoiled_is_repeated_and_then_marked(version, server, library, monkeypatch):
    with start_target("Hung.cs", version, DOTNET_gcServer=server, **library) as target, traced(target) as program:
        target.ask("awaits 10")
        search, compactions = TaskScan.candidates, iter(["collect"] * 2)

        def search_during_an_order(scan):
            target.ask(next(compactions, "rest"))
            return search(scan)

        monkeypatch.setattr(TaskScan, "candidates", search_during_an_order)
        monkeypatch.setattr(awaits, "_RETRY_SECONDS", math.inf)
        chains, warnings = awaits.PendingCalls(program, program.clr).find()
        assert (sorted(chains.values()), warnings, list(compactions)) == ([1, 3], [], [])
        compactions = itertools.repeat("collect")
        assert [each.code.value for each in awaits.PendingCalls(program, program.clr).find()[1]] == [
            "awaits-incomplete"
        ]


def test_a_pile_of_calls_that_takes_many_batches_is_counted_exactly():
    with start_target("Hung.cs") as target:
        for order in ("pile 20000", "collect"):
            target.ask(order)
        assert Dump(target.pid).awaits[tuple(CHAIN)]["count"] == 20000


def test_a_debug_build_that_is_stopped():
    with Target(dotnet.dotnet_command(dotnet.compile_csharp("Hung.cs", "-o-"))) as target:
        for order in ("awaits 10", "cycle 2", "collect"):
            target.ask(order)
        os.kill(target.pid, signal.SIGSTOP)
        dump = Dump(target.pid)
    assert dump.deadlocks == [tellers(2)] and dump.awaits[tuple(CHAIN)]["count"] == 3
    assert dump.awaits[tuple(CHAIN)]["lines"][0]["line"] == line_of("reply")


def test_a_container_with_diagnostics_off(tmp_path):
    with Container(tmp_path, "Hung.cs", "8.0", DOTNET_EnableDiagnostics="0") as container:
        for order in ("cycle 3", "reader", "awaits 10"):
            container.ask(order)
        dump = Dump(container.inner_pid)
        assert all(Path(f"/proc/{container.inner_pid}/task/{tid}").exists() for tid in dump["deadlocks"][0])
    assert dump.deadlocks == [["reader 0", "reader 1"], tellers(3)] and dump.awaits[tuple(CHAIN)]["count"] == 3


def test_an_older_runtime_has_stacks_and_is_told_what_it_lacks():
    with start_target("Hung.cs", "6.0") as target:
        target.ask("cycle 2")
        dump = Dump(target.pid)
    assert "Demo.Hung::Transfer" in dump.by_name[tellers(2)[0]]["frames"]
    assert (dump["deadlocks"], dump["warning_codes"]) == ([], ["locks-unknown"])


def test_errors_name_the_cause():
    assert "give one PID" in run("dotnet-threads", "--json", status=2).stderr
    assert "not a .NET process" in run("dotnet-threads", os.getpid(), status=1).stderr


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_the_lock_event_counts_a_deadlock_that_it_came_too_late_for(version):
    with start_target("Hung.cs", version) as target:
        target.ask("cycle 2")
        (report,) = run("dotnet-profile", "-e", "lock", "--json", target.pid, 0.5).reports
    assert report["application"][0]["method"] == "Demo.Hung::Transfer"
    assert report["holders"] == dict.fromkeys(tellers(2), pytest.approx(report["duration_ns"] / 1000, rel=0.1))
