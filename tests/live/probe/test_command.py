"""The command's outputs and errors."""

import os
import pty
import re
import signal
import subprocess

import pytest

from harness.probes import COMMAND, UNTIERED, probed
from harness.programs import Tool, installed, run


@pytest.fixture(scope="module")
def target():
    with probed(**UNTIERED) as target:
        target.ask("static+tiny 1")
        yield target


def test_text_and_folded_stacks_and_a_file(target, tmp_path):
    with (
        Tool(COMMAND, "-T", "-p", target.pid, "probed.plain") as text,
        Tool(COMMAND, "-f", target.pid, "Demo.Probed::Plain(int)") as folded,
        Tool(COMMAND, "-o", tmp_path / "calls.svg", target.pid, "-r", r"IO\.Directory::Exists$") as picture,
    ):
        target.ask("static+ready 1009")
        folded.stop(signal.SIGTERM)
    assert "Demo.Probed::Plain: 1,009 calls\n" in text.result.stdout
    assert "|\n    Demo.Probed::Plain\n    Demo.Probed::CallPlain\n" in text.result.stdout
    assert text.result.stderr.splitlines()[-1].startswith("1,009 calls in ")
    assert folded.result.weight("Demo.Probed::CallPlain", "Demo.Probed::Plain") == 1009
    assert "Demo.Probed::CallFramework" in (tmp_path / "calls.svg").read_text()
    assert not picture.result.stdout


def test_inlining_is_warned_of_before_the_run(target):
    for order in ("tiny 1", "countdown 1"):
        target.ask(order)
    done = run(COMMAND, target.pid, "Probed::Tiny", "Probed::Countdown", "0.1")
    before_the_run = done.stderr.partition("Tracing")[0]
    assert "Demo.Probed::Tiny is inlined" in before_the_run
    assert "Probe a caller instead: Demo.Probed::UsesTiny\n" in before_the_run
    assert "Demo.Probed::Countdown ends by calling itself" in before_the_run
    assert "Demo.Probed::Tiny: 0 calls seen (not exact)" in done.stdout


def test_the_list_shows_bodies_and_how_each_is_probed(target):
    done = run(COMMAND, "--list", "--latency", target.pid, "Probed::Plain", "Probed::Other", "Directory::Exists")
    plain, other, exists = done.stdout.split("\n\n")
    assert "optimized" in plain and "debug register; 1 of 1 exits" in plain
    assert "no code yet" in other
    assert "ReadyToRun" in exists and "uprobe at file offset 0x" in exists


def test_a_terminal_gets_a_live_view_and_then_the_report(target):
    ours, theirs = pty.openpty()
    argv = [installed(COMMAND), "--latency", "--by", "n", str(target.pid), "Probed::Plain"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=environment) as tool, open(ours, "rb", 0) as screen:
        os.close(theirs)

        def wait_for(text):
            seen = b""
            while text not in seen:
                seen += screen.read(4096)
            return seen

        wait_for(b"CALLS/S")
        target.ask("static 1009")
        assert re.search(rb"mean .*p99 .*\n.*0\.1% +n = \d+: mean ", wait_for(b"100.0%    Demo.Probed::CallPlain"))
        tool.send_signal(signal.SIGINT)
        assert b"Demo.Probed::Plain: 1,009 calls" in wait_for(b"(exact)")
    assert tool.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Probed::Plane"], "Demo.Probed::Plain"),
        (["IShape::Area"], "it is abstract. Probe its implementations, such as '*::Area'"),
        (["Probed::execv"], "it is a native function"),
        (["--list", "System.Collections.*"], "at most 1,000 can be probed"),
        (["-o", "/nonexistent/calls.html", "Probed::Plain"], "cannot write /nonexistent/calls.html"),
    ],
)
def test_errors_name_the_cause(target, arguments, message):
    done = run(COMMAND, target.pid, *arguments, status=1)
    assert message in done.stderr
    assert "Tracing" not in done.stderr


def test_a_process_that_is_not_dotnet():
    assert "not a .NET process" in run(COMMAND, os.getpid(), "A::B", status=1).stderr
