"""Other runtimes, other tools, and targets that do not sit still. None is harmed, and each report is honest."""

import contextlib
import os
import signal

import pytest

from dotnet_bpf.kernel.breakpoints import free_registers
from harness import dotnet
from harness.bundles import single_file
from harness.containers import Container
from harness.leftovers import eventually, traces
from harness.probes import COMMAND, UNTIERED, assert_counted, probe, probed, report_of
from harness.programs import Target, Tool, run


@pytest.mark.parametrize(
    ("version", "variables"),
    [("3.1", {}), ("6.0", {}), ("9.0", {}), ("8.0", {"DOTNET_EnableDiagnostics": "0"})],
    ids=["3.1", "6.0", "9.0", "no diagnostics"],
)
def test_other_runtimes_and_settings(version, variables):
    with probed(version, **variables) as target:
        target.ask("order 1")
        report = probe(target, "--latency", "--arg", "quantity", "Probed::Order", orders=["order 600 paced"])
    assert_counted(report["::Order"], 600)
    assert report["::Order"]["args"]["quantity"].keys() == {"-5", "100", "200"}
    assert report["::Order"]["latency"]["timed"] > 500


def test_a_single_file_host_says_that_its_jit_cannot_be_watched():
    with Target([single_file("Probed.cs")], dotnet.environment(**UNTIERED)) as target:
        target.ask("static 1")
        report = probe(
            target, "Probed::Plain", "Version::GetHashCode", "Probed::Other", orders=["static+cheap+other 101"]
        )
    assert (report["::Plain"]["calls"], report["::Plain"]["exact"], report["::GetHashCode"]["calls"]) == (
        101,
        True,
        101,
    )
    assert not report["::Other"]["exact"]
    assert "JIT cannot be watched" in report.warnings


def test_a_container(tmp_path):
    methods = "Probed::Plain", "Directory::Exists"
    with Container(tmp_path, "Probed.cs") as container, Tool(COMMAND, "--json", container.inner_pid, *methods) as tool:
        container.ask("static+ready 401 paced")
    for method in report_of(tool).methods:
        assert_counted(method, 401)


def test_a_runtime_that_tells_nothing_is_an_error_and_not_a_zero():
    with probed("3.1", COMPlus_EnableDiagnostics="0") as target:
        assert (
            "cannot find any code of Demo.Probed::Plain" in run(COMMAND, target.pid, "Probed::Plain", status=1).stderr
        )


def test_two_tools_share_the_registers_and_a_third_is_told_why_not():
    with probed(**UNTIERED) as target, contextlib.ExitStack() as running:
        target.ask("static 1")
        tools = [running.enter_context(Tool(COMMAND, "--json", target.pid, "Probed::Plain")) for _ in range(2)]
        refused = run(COMMAND, target.pid, "Probed::Plain", status=1)
        target.ask("static 1009")
    assert [report_of(tool)["::Plain"]["calls"] for tool in tools] == [1009, 1009]
    assert "a debugger or another probe holds 4 of the 4 debug registers" in refused.stderr


@pytest.mark.parametrize("ending", ["exit 0", "exec 0", "kill"])
def test_the_end_of_the_program_gives_a_full_report(ending):
    with probed(**UNTIERED) as target:
        target.ask("static 1")
        tool = Tool(COMMAND, "--json", target.pid, "Probed::Plain")
        for order in ("static 1000", "child 0", "static 9"):
            target.ask(order)
        target.popen.kill() if ending == "kill" else target.ask(ending)
        tool.wait()
        assert ending != "exec 0" or target.ask("echo") == "echo"
    assert report_of(tool).callers("::Plain") == {"Demo.Probed::CallPlain": 1009}
    assert ("another program" in report_of(tool).warnings) == (ending == "exec 0")


def test_a_stopped_target_can_be_probed():
    with probed(**UNTIERED) as target:
        target.ask("static 1")
        os.kill(target.pid, signal.SIGSTOP)
        with Tool(COMMAND, "--json", target.pid, "Probed::Plain") as tool:
            os.kill(target.pid, signal.SIGCONT)
            target.ask("static 1009")
            os.kill(target.pid, signal.SIGSTOP)
    assert report_of(tool)["::Plain"]["calls"] == 1009


def test_a_stopped_tool_holds_up_no_compilation_and_admits_the_gap():
    with probed(**UNTIERED) as target, Tool(COMMAND, "--json", target.pid, "Probed::Plain") as tool:
        tool.popen.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, tool.popen.pid, os.WSTOPPED)
        target.ask("static 101")
        tool.popen.send_signal(signal.SIGCONT)
    assert (report_of(tool)["::Plain"]["calls"], report_of(tool)["::Plain"]["exact"]) == (0, False)
    assert "gap" in report_of(tool).warnings


def test_a_killed_tool_leaves_nothing_behind():
    def patched_pages():
        """A uprobe shows as a byte that differs from the file's."""
        with open(f"/proc/{target.pid}/mem", "rb", 0) as memory, open(library, "rb") as file:
            return os.pread(memory.fileno(), 1, body["address"]) != os.pread(file.fileno(), 1, offset)

    library = dotnet.framework_folder("10.0") / "System.Private.CoreLib.dll"
    with probed() as target:
        before = traces(target.pid)
        (body,) = run(COMMAND, "--list", "--json", target.pid, "Directory::Exists").reports[0]["methods"][0]["bodies"]
        offset = int(body["probe"].split()[-1], 16)
        tool = Tool(COMMAND, "--latency", target.pid, "Probed::Flaky", "Directory::Exists")
        assert patched_pages()
        target.send("flaky+ready 60")
        tool.stop(signal.SIGKILL, status=None)
        assert target.read() == "done"
        assert eventually(lambda: not patched_pages() and free_registers(target.pid) == 4)
        assert eventually(lambda: traces(target.pid) <= before)
