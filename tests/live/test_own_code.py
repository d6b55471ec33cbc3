"""An engineer sees on the first screen which of their own methods is to blame."""

import os
import pty
import re
import signal
import subprocess

import pytest

from harness import dotnet
from harness.programs import Tool, installed, run, start_target


@pytest.fixture(scope="module", params=dotnet.CURRENT)
def service(request):
    with start_target("Incidents.cs", request.param, web=True) as target:
        for order in ("rate 300", "validate 1500"):
            target.ask(order)
        yield target


def first_screen(result):
    """The report's first 15 lines. With the lines around it, the whole has at most 40."""
    messages = [line for line in result.stderr.splitlines() if not line.startswith("warning")]  # not on a terminal
    assert len(result.stdout.splitlines()) + len(messages) <= 40, result.stdout
    return "\n".join(result.stdout.splitlines()[:15])


def test_a_regex_that_is_built_in_each_request(service):
    with Tool("dotnet-profile", "-F", 499, "--lines", "--format", "table", service.pid) as tool:
        service.ask("validate 1500")
    assert re.search(r"AccountController::Validate +Regex::\.ctor at Incidents\.cs:59", first_screen(tool.result))


@pytest.mark.parametrize("event", ["offcpu", "wall"])
def test_an_action_that_blocks_on_a_result(service, event):
    with Tool("dotnet-profile", "-e", event, "--format", "table", service.pid) as tool:
        service.ask("rate 500")
    assert re.search(r"DOING\n.* Bank.AccountController::Rate +Task::Wait", first_screen(tool.result))
    assert "wait for shutdown: Bank.Incidents::Main in " in tool.result.stdout


def test_a_deadlock(service):
    for order in ("deposit", "withdraw", "rate 100"):
        service.ask(order)
    screen = first_screen(run("dotnet-profile", "-e", "wall", "--format", "table", service.pid, 0.5))
    assert "Bank.Ledger::Deposit " in screen and "Bank.Ledger::Withdraw " in screen


def test_json_has_a_line_for_each_event_and_interval():
    with start_target("Busy.cs") as busy:
        busy.send("split 60000")
        reports = run("dotnet-profile", "-e", "cpu-clock,gc", "--json", "-i", 0.4, busy.pid, 0.6).reports
    assert [report["event"] for report in reports] == ["cpu-clock", "gc"] * 2
    assert reports[0]["application"][0]["method"] == reports[0]["methods"][0]["name"] == "Demo.Busy::Spin"


def test_a_terminal_gets_a_live_view_which_takes_nothing_from_the_report():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with start_target("Busy.cs") as busy, open(ours, "rb", 0) as screen:
        argv = [installed("dotnet-profile"), "-e", "page-faults", "-c", "1", str(busy.pid)]
        with subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=environment) as tool:
            os.close(theirs)

            def wait_for(pattern):
                seen = b""
                while not (found := re.search(pattern, seen, re.DOTALL)):
                    seen += screen.read(4096)
                return found

            wait_for(b"page-faults so far")
            for shown in (rb"3,0\d\d", rb"6,0\d\d"):
                busy.ask("fault 3000")
                wait_for(shown + rb" +[\d.]+%  Demo.Busy::Touch")
            tool.send_signal(signal.SIGINT)
            report = wait_for(rb"\): page-faults(.*)frames unknown")[1]
    assert re.search(rb"6,0\d\d +[\d.]+%  Demo.Busy::Touch", report) and tool.returncode == 0
