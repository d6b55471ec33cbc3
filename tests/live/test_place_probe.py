"""dotnet-place-probe, with the real perf."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import arm64, dotnet
from harness.bundles import single_file
from harness.programs import AS_NOBODY, Target, installed, run, start_target

STEADY = {"DOTNET_TieredCompilation": "0"}


class Tracefs:
    """A private mount namespace in which tracefs is mounted."""

    def __init__(self):
        script = "mount -t tracefs nodev /sys/kernel/tracing && echo ready && exec cat"
        self.holder = Target(["unshare", "--mount", "sh", "-c", script])
        self.prefix = ["nsenter", "--mount", "--target", str(self.holder.pid)]

    def run(self, *command, check=True):
        return subprocess.run([*self.prefix, *map(str, command)], capture_output=True, text=True, check=check)

    def probes(self):
        return re.findall(r"p:(\w+)/(DateTime_\w+) ", self.run("cat", "/sys/kernel/tracing/uprobe_events").stdout)

    def count(self, record_command, target, folder):
        """How many events perf records for 1,009 calls."""
        os.mkfifo(control := folder / "control")
        os.mkfifo(answer := folder / "answer")
        options = ["-qN", "-o", folder / "perf.data", "-D", "-1", "--control", f"fifo:{control},{answer}"]
        with subprocess.Popen([*self.prefix, *shlex.split(record_command), *options]) as perf:
            try:
                control.write_text("enable\n")
                with open(answer) as acknowledgement:
                    acknowledgement.readline()
                target.ask("call 1009")
            finally:
                perf.send_signal(signal.SIGINT)
        return len(self.run("perf", "script", "-G", "-i", folder / "perf.data").stdout.splitlines())


@pytest.fixture
def tracefs():
    tracefs = Tracefs()
    with tracefs.holder:
        yield tracefs
        for group, name in tracefs.probes():
            tracefs.run("perf", "probe", "--del", f"{group}:{name}")


def printed(output, label):
    return re.search(rf"^{label}: (.*)", output, re.MULTILINE)[1]


def start(kind, folder):
    if kind == "single file":
        return Target([single_file("Precompiled.cs")], dotnet.environment(**STEADY))
    if kind == "container":  # its runtime lies at a path that leads nowhere for us
        host, *rest = dotnet.dotnet_command(dotnet.compile_csharp("Precompiled.cs"), "8.0")
        script = f'mount --bind {Path(host).parent} {folder} && exec {folder}/dotnet "$@"'
        return Target(["unshare", "--mount", "sh", "-c", script, "sh", *rest], dotnet.environment(**STEADY))
    return start_target("Precompiled.cs", kind, **STEADY)


@pytest.mark.parametrize("kind", ["10.0", "container"])
def test_place_record_and_remove(kind, tracefs, tmp_path):
    group = "probe_Precompiled" if arm64.IS_HERE else "probe_System"  # there the core library is in the program's file
    with start(kind, tmp_path) as target:
        for _ in range(1 if kind == "container" else 2):
            output = tracefs.run(installed("dotnet-place-probe"), target.pid, "DateTime.DaysInMonth").stdout
            assert tracefs.probes() == [(group, "DateTime_DaysInMonth")]
        assert tracefs.count(printed(output, "To record"), target, tmp_path) == 1009
        tracefs.run(*shlex.split(printed(output, "To remove")))
        assert tracefs.probes() == [] and target.ask("call 1") == "done"


@pytest.mark.parametrize("kind", ["8.0", "single file"])
def test_the_dry_runs_command_places_a_probe_that_fires(kind, tracefs, tmp_path):
    with start(kind, tmp_path) as target:
        output = run("dotnet-place-probe", "--dry-run", "--debug", target.pid, "DaysInMonth(int, int)", env={}).stdout
        assert tracefs.probes() == []
        command = shlex.split(re.search(r"perf probe -x .*", output)[0])
        offset = command[-1].partition("=")[2]
        assert f"uprobe:{command[3]}:{offset}" in output
        terms = re.findall(r"([=+-]) [^=+-]*?(0x\w+)", re.search(rf"file offset {offset} (=.*)", output)[1])
        assert sum(int(number, 16) * (-1 if sign == "-" else 1) for sign, number in terms) == int(offset, 16)
        tracefs.run(*command)
        assert tracefs.count(printed(output, "To record"), target, tmp_path) == 1009


def test_a_name_in_use_elsewhere_places_nothing(tracefs):
    with start_target("Precompiled.cs", "8.0") as one, start_target("Precompiled.cs", "10.0") as other:
        tracefs.run(installed("dotnet-place-probe"), one.pid, "DateTime.IsLeapYear")
        refused = tracefs.run(
            installed("dotnet-place-probe"), "-r", other.pid, "DateTime::(DaysInMonth|IsLeapYear)$", check=False
        )
        assert refused.returncode == 1 and "may probe another place" in refused.stderr
        assert tracefs.probes() == [("probe_System", "DateTime_IsLeapYear")]


def test_jit_code_is_a_warning_or_an_error():
    with start_target("Precompiled.cs") as target:
        for _ in range(30):
            target.ask("spin 300")
            if "already runs JIT code" in run("dotnet-place-probe", "--dry-run", target.pid, "DaysInMonth").stderr:
                break
        else:
            pytest.fail("no warning")
        for method, error in (("Precompiled.Spin", "only JIT code"), ("Precompiled.Compile", "no ReadyToRun code")):
            assert error in run("dotnet-place-probe", "--dry-run", target.pid, method, status=1).stderr
        assert "Narrow METHOD" in run("dotnet-place-probe", "--dry-run", target.pid, "String.*", status=1).stderr


def test_an_awkward_path_is_quoted_and_a_deleted_file_refused(tmp_path):
    folder = tmp_path / "it's;$(x)"
    folder.mkdir()
    dll = shutil.copy(next(dotnet.framework_folder("10.0", dotnet.WEB).glob("*.Extensions.Primitives.dll")), folder)
    with start_target("Precompiled.cs") as target:
        target.ask(f"load {dll}")
        output = run("dotnet-place-probe", "--dry-run", target.pid, "StringSegment.Trim*").stdout
        commands = [shlex.split(line) for line in output.splitlines() if "perf probe -x" in line]
        assert {command[3] for command in commands} == {dll}
        assert len({command[5].partition("=")[0] for command in commands}) == len(commands) > 2
        os.unlink(dll)
        refused = run("dotnet-place-probe", "--dry-run", target.pid, "StringSegment.Trim", status=1)
        assert "deleted or replaced" in refused.stderr


def test_a_dry_run_needs_no_root():
    with Target([*AS_NOBODY, single_file("Precompiled.cs")]) as target:
        method = target.pid, "DaysInMonth"
        assert "perf probe -x" in run("dotnet-place-probe", "--dry-run", *method, prefix=AS_NOBODY).stdout
        assert "needs root" in run("dotnet-place-probe", *method, status=1, prefix=AS_NOBODY).stderr
