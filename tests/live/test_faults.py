"""Bad days, for a profile and for a probe. The target never suffers, and what was collected is reported."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from dotnet_bpf.kernel.breakpoints import debug_registers, free_registers
from harness.leftovers import eventually, traces
from harness.programs import Tool, installed, run, start_target

CALLS = 1009
both_commands = pytest.mark.parametrize("command", ["dotnet-profile", "dotnet-trace-probe"])


@pytest.fixture
def target():
    with start_target("Stress.cs", DOTNET_TieredCompilation="0") as target:
        target.ask("load 1")
        yield target


def arguments(command, target):
    return ["-F", 499, target.pid] if command == "dotnet-profile" else ["--json", target.pid, "Stress::Counted"]


def trace(command, target, **options):
    return Tool(command, *arguments(command, target), **options)


def work(target):
    assert target.ask(f"work {CALLS}") == target.ask("spin 200") == "done"


def assert_reported(command, result, rounds=1):
    if command == "dotnet-profile":
        assert result.weight("Demo.Stress::Obey", "Demo.Stress::Spin")
    else:
        assert result.reports[-1]["methods"][0]["calls"] == rounds * CALLS


def assert_healthy(target):
    before = int(target.ask("health").split()[0])
    assert eventually(lambda: int(target.ask("health").split()[0]) > before)
    assert target.ask("health").split()[1] == "0"


@both_commands
def test_the_target_is_killed(command, target):
    with trace(command, target) as tool:
        work(target)
        target.popen.kill()
        assert_reported(command, tool.wait())


@both_commands
def test_the_target_is_stopped_when_the_run_ends(command, target):
    before = traces(target.pid)
    with trace(command, target) as tool:
        work(target)
        target.popen.send_signal(signal.SIGSTOP)
    assert_reported(command, tool.result)
    target.popen.send_signal(signal.SIGCONT)
    assert_healthy(target)
    assert eventually(lambda: traces(target.pid) == before)


@both_commands
def test_the_target_forks_and_then_execs(command, target):
    with trace(command, target) as tool:
        target.ask("fork 5")
        work(target)
        assert target.ask("exec") == "ready"
        if command == "dotnet-profile":
            target.ask("stacks 5000")
    assert_reported(command, tool.result)
    assert command != "dotnet-profile" or tool.result.weight("Demo.Stress::Obey", "Demo.Stress::MakeStacks")
    work(target)


@both_commands
def test_the_tool_is_killed(command, target):
    before = traces(target.pid)
    with trace(command, target) as tool:
        work(target)
        tool.stop(signal.SIGKILL, status=-signal.SIGKILL)
    assert eventually(lambda: traces(target.pid) == before)
    assert eventually(lambda: free_registers(target.pid) == debug_registers())
    assert eventually(lambda: not patched_pages(target.pid))
    assert_healthy(target)


def patched_pages(pid):
    """The files whose code in memory differs from that on disk, as it does under a uprobe."""
    patched = []
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for row in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, offset, _, _, *path = row.split()
            if permissions == "r-xp" and path and path[0].endswith(("libclrjit.so", "CoreLib.dll")):
                start, end = (int(bound, 16) for bound in span.split("-"))
                on_disk = Path(path[0]).read_bytes()[int(offset, 16) :][: end - start]
                if os.pread(memory.fileno(), len(on_disk), start) != on_disk:
                    patched.append(path[0])
    return patched


@both_commands
def test_the_tool_is_stopped(command, target):
    with trace(command, target) as tool:
        tool.popen.send_signal(signal.SIGSTOP)
        target.ask("emit 2000")
        work(target)
        assert_healthy(target)
        tool.popen.send_signal(signal.SIGCONT)
        work(target)
    assert_reported(command, tool.result, rounds=2)


def test_several_tools_trace_one_process(target):
    commands = ["dotnet-profile", "dotnet-profile", "dotnet-trace-probe", "dotnet-trace-probe"]
    tools = [trace(command, target) for command in commands]
    work(target)
    for command, tool in zip(commands, tools, strict=True):
        assert_reported(command, tool.stop())
    assert_healthy(target)


def test_a_debugger_holds_the_debug_registers(target):
    code = int(
        next(row for row in Path(f"/proc/{target.pid}/maps").read_text().splitlines() if "r-xp" in row).split("-")[0],
        16,
    )
    orders = [f"hbreak *{code + offset}" for offset in range(debug_registers())]
    script = ["handle all nostop noprint pass", *orders, "shell echo attached", "continue"]
    gdb = ["gdb", "-nx", "-batch", "-readnever", "-iex", "set auto-solib-add off", "-p", str(target.pid)]
    gdb += [word for line in script for word in ("-ex", line)]
    with subprocess.Popen([*gdb, "-iex", "set print thread-events off"], stdout=subprocess.PIPE) as debugger:
        try:
            assert b"attached\n" in debugger.stdout
            target.ask("health")  # gdb takes the registers as it lets the thread go on
            assert free_registers(target.pid) == 0
            refusal = run("dotnet-trace-probe", target.pid, "Stress::Counted", "-D", 1, status=1).stderr
            with trace("dotnet-profile", target) as tool:
                work(target)
        finally:
            debugger.terminate()
    assert "debug register" in refusal
    assert_reported("dotnet-profile", tool.result)
    assert_healthy(target)


def on_a_tiny_disk(folder, preparation):
    script = f'mount -t tmpfs -o size=4k none {folder} && {preparation} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


def test_the_disk_is_full(target, tmp_path):
    """The cache is on it too. The profile that cannot be written goes to standard output instead."""
    full = on_a_tiny_disk(tmp_path, f"head -c 4096 /dev/zero > {tmp_path}/filler")
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    with Tool("dotnet-profile", "-o", tmp_path / "x.html", target.pid, prefix=full, env=env) as tool:
        work(target)
        result = tool.stop(status=1)
    assert "No space left on device" in result.stderr
    assert_reported("dotnet-profile", result)
    assert_healthy(target)


def test_standard_output_is_full(target):
    with open("/dev/full", "w") as full:
        argv = [installed("dotnet-profile"), "-F", "999", str(target.pid), "0.5"]
        done = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "dotnet-profile: No space left on device"


def test_the_cache_is_corrupt_or_read_only(target, tmp_path):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    read_only = on_a_tiny_disk(tmp_path, f"mount -o remount,ro {tmp_path}")
    for prefix in ((), (), read_only):
        with trace("dotnet-profile", target, env=env, prefix=prefix) as tool:
            work(target)
        assert_reported("dotnet-profile", tool.result)
        assert "warning" not in tool.result.stderr
        entries = list(tmp_path.glob("dotnet-bpf/*/*"))
        assert len(entries) > 3
        for entry in entries:
            entry.write_bytes(entry.read_bytes()[::-1])
