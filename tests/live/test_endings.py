"""Why it died: each way to end, with its cause and its method, and no harm to the death or to the restart."""

import contextlib
import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from dotnet_bpf.analysis.endings import death_method, death_summary
from dotnet_bpf.endings.results import Cause
from dotnet_bpf.report.endings import ending_fields
from dotnet_bpf.targets.tracker import Follow
from harness import dotnet
from harness.cgroups import MemoryCgroup
from harness.deaths import coroner, dying, restart_at_once
from harness.leftovers import eventually
from harness.namespaces import UNSHARE, in_own_pid_namespace
from harness.programs import Target, Tool, start_target

STOCK, NULL = "StockException", "System.NullReferenceException"
# By order: the cause, the status, the method, and the exception's type.
ENDINGS = {
    **dict.fromkeys(
        ("main", "pool", "thread", "async-void", "finally", "handler", "collecting"),
        ("exception", 134, "Dying::Reserve", STOCK),
    ),
    "inner": ("exception", 134, "Dying::Translate", STOCK),
    "aggregate": ("exception", 134, "Dying::Reserve", "System.AggregateException"),
    "null": ("exception", 134, "Dying::UseNull", NULL),
    "divide": ("exception", 134, "Dying::Share", "System.DivideByZeroException"),
    "generic": ("exception", 134, "Shelf`1::Take", "System.Collections.Generic.KeyNotFoundException"),
    "dynamic": ("exception", 134, "dynamicClass::Rule", STOCK),
    "handler-exit": ("exit", 1, "Dying::Quit", STOCK),
    "fail-fast": ("fail-fast", 134, "Dying::Panic", None),
    "fail-fast-cause": ("fail-fast", 134, "Dying::Panic", STOCK),
    "overflow": ("stack-overflow", 134, "Dying::Even", None),
    "overflow-pool": ("stack-overflow", 134, "Dying::Even", None),
    "overflow-optimized": ("stack-overflow", 134, "Dying::Descend", None),
    "overflow-tiers": ("stack-overflow", 134, "Dying::Visit", None),
    "huge-frame": ("stack-overflow", 134, "Dying::TakeHugeFrame", None),
    "native-fault": ("native-fault", 139, "Dying::ParseGarbage", None),
    "wild": ("native-fault", 134, "Dying::UseWildPointer", None),
    "abort": ("abort", 134, "Dying::Abort", None),
    "abort-in-catch": ("abort", 134, "Dying::Abort", None),
    "double-free": ("abort", 134, "Dying::FreeTwice", None),
    "fill": ("out-of-memory", 134, "Dying::Fill", "System.OutOfMemoryException"),
    "fill-small": ("out-of-memory", 134, "Dying::Fill", "System.OutOfMemoryException"),
    "exit": ("exit", 3, "Dying::Quit", None),
    "native-exit": ("exit", 5, "Dying::QuitNatively", None),
    "return": ("exit", 4, None, None),
}
both_runtimes = pytest.mark.parametrize("version", dotnet.CURRENT)


def end(watching, program, order, pid=None):
    """The death, and what the runtime printed."""
    target = watching.watch(pid or program.pid)
    program.send(order)
    printed = program.popen.stderr.read()
    return watching.death_of(target), printed


def told(death):
    return death.cause.value, death.status, death_method(death), death.exception and death.exception.type


def names(frames):
    return [frame.name for frame in frames]


def all_exceptions(exception):
    return [exception, *(each for inner in exception.inner for each in all_exceptions(inner))]


@both_runtimes
def test_each_ending_has_its_cause_and_its_method(version):
    deaths, printed = {}, {}
    with coroner() as watching:
        for order in ENDINGS:
            with dying(version, DOTNET_GCHeapHardLimit="2000000") as program:
                deaths[order], printed[order] = end(watching, program, order)
    assert {order: told(death) for order, death in deaths.items()} == ENDINGS
    assert {order: death.unknown for order, death in deaths.items() if death.unknown} == {}

    for order in ("main", "async-void", "inner", "aggregate", "generic"):  # the runtime's own account is the judge
        exceptions = all_exceptions(deaths[order].exception)
        lines = [frame.line for each in exceptions for frame in each.frames if frame.line]
        assert sorted(lines) == sorted(map(int, re.findall(r"Dying\.cs:line (\d+)", printed[order]))), order
        assert all(each.message and each.message in printed[order] for each in exceptions)
    chain = [(each.type, names(each.frames)[0]) for each in all_exceptions(deaths["inner"].exception)[1:]]
    assert chain == [("System.InvalidOperationException", "Dying::Translate"), (NULL, "Dying::UseNull")]
    assert [each.type for each in deaths["aggregate"].exception.inner] == [STOCK, NULL]
    assert deaths["fail-fast"].message == deaths["fail-fast-cause"].message == "the stock is negative"
    assert (deaths["native-fault"].fault_address, deaths["wild"].fault_address) == (24, 0x5A5A5A5000)
    assert "free" in names(deaths["double-free"].frames)

    cycles = {"overflow": ["Dying::Odd", "Dying::Even"], "overflow-optimized": ["Dying::Descend"]}
    cycles["overflow-pool"] = cycles["overflow"]
    for order, cycle in cycles.items():
        overflow, turns = deaths[order].overflow, int(re.search(r"Repeat\w* (\d+) times", printed[order])[1])
        assert names(overflow.cycle) == cycle
        assert names(overflow.callers)[0] == ("Dying::StartCounting" if cycle[1:] else "Dying::StartDescent")
        assert overflow.depth == pytest.approx(turns * len(cycle), rel=0.02)
    assert names(deaths["overflow-tiers"].overflow.callers)[0] == "Dying::StartVisits"
    assert deaths["huge-frame"].overflow.cycle == ()


@both_runtimes
def test_a_signal_has_its_sender(version):
    def send(name, pid):
        with subprocess.Popen(["sh", "-c", f"kill -{name} {pid}"]) as sender:
            return sender.pid

    with coroner() as watching:
        for name in ("TERM", "KILL", "INT"):
            with dying(version) as program:
                target = watching.watch(program.pid)
                sender = send(name, program.pid)
                death, number = watching.death_of(target), signal.Signals[f"SIG{name}"]
            assert told(death) == ("signal", 128 + number, None, None)
            assert [(it.signal, it.process, it.pid) for it in death.signals] == [(number, "sh", sender)]
            assert death.signals[0].parent == Path("/proc/self/comm").read_text().strip()
        with dying(version) as program:
            target = watching.watch(program.pid)
            program.ask("ignore-term")
            send("TERM", program.pid)
            time.sleep(0.3)
            assert (program.ask("ping"), watching.tracer.take(target)) == ("done", None)
            send("KILL", program.pid)
            summary = death_summary(watching.death_of(target))
    assert re.fullmatch(r"SIGKILL from sh .* ended it\. SIGTERM from sh .* had reached it [\d.]+ s before\.", summary)


@both_runtimes
def test_what_a_process_survives_is_no_death_and_no_cause_of_a_later_one(version):
    with coroner() as watching, dying(version) as program:
        target = watching.watch(program.pid)
        assert program.ask("catch-nulls") == program.ask("many-threads") == "done"
        assert watching.tracer.take(target) is None
        program.send("thread")
        assert told(watching.death_of(target)) == ENDINGS["thread"]


@both_runtimes
def test_a_fault_in_a_library_that_has_no_unwind_table_has_its_managed_callers(version):
    library = dotnet.compile_c(
        "faulty.c", "-shared", "-fPIC", "-O2", "-fno-asynchronous-unwind-tables", "-fomit-frame-pointer"
    )
    with coroner() as watching, dying(version, LD_LIBRARY_PATH=str(library.parent)) as program:
        death, _ = end(watching, program, "plugin")
    assert told(death) == ("native-fault", 139, "Dying::CallPlugin", None)
    assert [name for name in names(death.frames) if "IL_STUB" not in name][:3] == [
        "plugin_read",
        "Dying::CallPlugin",
        "Dying::Obey",
    ]
    assert death.unknown == ("Some native frames may be missing.",)


def oom_kill(watching, version):
    alone = {"DOTNET_gcConcurrent": "0", "DOTNET_TieredCompilation": "0"}  # or their threads may meet the limit
    with MemoryCgroup() as cgroup, dying(version, prefix=cgroup.prefix, **alone) as program:
        cgroup.leave(60)  # after the start, or else the GC would keep to a limit of its own
        death, _ = end(watching, program, "fill")
    assert told(death) == ("oom-kill", 137, "Dying::Fill", None)
    assert 55 << 20 < death.oom_kill.anonymous_bytes < 110 << 20


@both_runtimes
def test_an_oom_kill_has_the_kernels_figures(version):
    with coroner() as watching:
        oom_kill(watching, version)


@both_runtimes
def test_the_first_process_of_a_container(version):
    """Its SIGABRT is dropped, so that every crash has the status of a segmentation fault."""
    with coroner() as watching:
        for order in ("main", "fail-fast", "overflow", "abort", "native-fault", "wild"):
            with dying(version, prefix=UNSHARE, DOTNET_EnableDiagnostics="0") as program:
                pid = int(Path(f"/proc/{program.pid}/task/{program.pid}/children").read_text())
                death, _ = end(watching, program, order, pid)
            cause, _, method, exception = ENDINGS[order]
            assert told(death) == (cause, 139, method, exception)
            assert death.unknown == ()


@in_own_pid_namespace
def test_processes_that_start_later_are_covered_from_inside_a_container():
    with coroner(Follow.ALL) as watching:
        for version, order in ("8.0", "inner"), ("10.0", "overflow"), ("10.0", None):
            with dying(version) as program:
                target = eventually(lambda: watching.session.tracker.at(program.pid))
                time.sleep(0.5)
                program.send(order) if order else program.popen.kill()
                death = watching.death_of(target)
            assert told(death) == ENDINGS.get(order, ("signal", 137, None, None))
        assert [each.pid for each in death.signals] == [os.getpid()]


def test_without_the_memory_it_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr("dotnet_bpf.endings.program.abi.MAX_LAYOUTS", 0)  # so the kernel has no room for this runtime
    with coroner() as watching, dying("10.0") as program:
        death, _ = end(watching, program, "main")
    assert (death.cause, death.exception) == (Cause.EXCEPTION, None)
    assert "The exception could not be read" in death_summary(death)
    assert "nearest to the cause have no names" in death_summary(death)
    assert death_method(death) is None


def test_a_method_that_may_have_been_inlined_is_named_beside_the_one_that_is_blamed():
    with coroner() as watching, dying("10.0") as program:
        death, printed = end(watching, program, "inlined")
    assert "Inlining.Total" in printed and "Inlining.First" not in printed
    assert death_method(death) == "Inlining::Total"
    assert death.unknown == ("The cause may lie in Inlining::First, if that was inlined there.",)


def test_an_exec_is_no_death():
    command = ["sh", "-c", "echo ready; read line; exec sh -c 'echo next; read line; exit 7'"]
    with coroner() as watching, Target(command) as program:
        first = watching.watch(program.pid)
        program.ask("")
        assert eventually(lambda: watching.session.tracker.at(program.pid) is not first)
        second = watching.session.tracker.at(program.pid)
        program.send("")
        assert (watching.death_of(second).status, watching.tracer.take(first)) == (7, None)


def get(url):
    with contextlib.suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
        pass


@pytest.mark.parametrize(("version", "path"), [("8.0", "catalog"), ("10.0", "receipt")])
def test_triage_explains_the_death_of_a_web_service(version, path):
    with start_target("DyingWeb.cs", version, web=True) as service:
        address, tool = service.ask(""), Tool("dotnet-triage", "--json", service.pid, 600)
        get(f"{address}/fail")
        get(f"{address}/{path}")
        (report,) = tool.wait().reports
    finding, ending = report["findings"][0], report["ending"]
    assert (finding["kind"], ending["status"], ending["unknown"]) == ("died", 134, [])
    if path == "catalog":
        assert (ending["cause"], finding["method"]) == ("stack-overflow", "Category::CountProducts")
        assert "entered from DyingWeb::ShowCatalog (DyingWeb.cs:27)" in finding["summary"]
    else:
        assert (ending["exception"]["type"], finding["method"]) == (
            "System.UriFormatException",
            "DyingWeb::SendReceipt",
        )


@pytest.mark.parametrize("command", [["dotnet-profile"], ["dotnet-trace-probe", "Dying::Obey"], ["dotnet-triage"]])
def test_each_command_explains_it_in_its_warning_and_keeps_the_message_as_text(command):
    with dying("8.0") as program:
        tool = Tool(command[0], program.pid, *command[1:])
        program.send("shout")
        program.popen.stderr.read()
        result = tool.wait()
    warning = next(line for line in result.stderr.splitlines() if f"process {program.pid} was killed" in line)
    assert re.search(r'StockException "one \\x1b\[2Jtwo x+\.\.\.", thrown in Dying::Shout \(Dying\.cs:43\)', warning)
    assert "\x1b" not in result.stdout + result.stderr


def test_a_tool_that_is_stopped_holds_nothing_back_and_still_explains(tmp_path):
    arguments = "0", str(tmp_path / "lock")
    with dying("10.0", *arguments) as program:
        tool = Tool("dotnet-triage", "--json", program.pid, 600)
        tool.popen.send_signal(signal.SIGSTOP)
        program.send("inner")
        assert program.popen.wait(20) == -signal.SIGABRT
        with dying("10.0", *arguments) as restarted:
            assert restarted.ask("ping") == "done"
        (report,) = tool.stop(signal.SIGCONT).reports
    assert (report["findings"][0]["method"], report["ending"]["exception"]["message"]) == (
        "Dying::Translate",
        "no stock",
    )


def test_a_tool_that_is_killed_during_a_death_leaves_it_as_it_was(tmp_path):
    arguments = "0", str(tmp_path / "lock")
    with dying("8.0", *arguments) as program:
        tool = Tool("dotnet-triage", program.pid, 600)
        program.send("overflow")
        assert program.popen.stderr.readline() == "Stack overflow.\n"  # the abort has yet to come
        tool.stop(signal.SIGKILL, status=-signal.SIGKILL)
        assert "at Dying.StartCounting()" in program.popen.stderr.read()
        assert program.popen.wait(20) == -signal.SIGABRT
    with dying("8.0", *arguments) as restarted:
        assert restarted.ask("ping") == "done"


def test_a_restart_finds_its_port_and_its_lock_free(tmp_path):
    causes = [death.cause.value for death in restart_at_once("10.0", 5, tmp_path / "lock")]
    assert causes == ["exception", "stack-overflow", "native-fault", "fail-fast", "exit"]


def test_each_hook_works_on_any_kernel():
    """tests/live/test_kernels.py and the matrix run this one under other kernels."""
    with coroner() as watching:
        with dying("10.0") as program:
            death, _ = end(watching, program, "handler-exit")
        assert told(death) == ENDINGS["handler-exit"]
        assert ending_fields(death)["exception"]["lines"][0] == "Dying.cs:41"
        with dying("10.0") as program:
            assert told(end(watching, program, "native-fault")[0]) == ENDINGS["native-fault"]
        oom_kill(watching, "10.0")
