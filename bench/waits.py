"""What offcpu, wall and malloc cost the target for each event, and how the start grows with sleeping threads."""

import contextlib
import os
import signal
import statistics
import subprocess
import time
from functools import partial

import psutil
from _peers import main_thread_seconds
from tabulate import tabulate

from harness.programs import Tool, start_target

ROUNDS = 5
WAITS = 20_000
CHURN_MILLISECONDS = 1000
CROWDS = (200, 2000)
PEER_START_SECONDS = 4  # they do not say when they are armed


def ours(*arguments):
    return lambda pid: Tool("dotnet-profile", *arguments, pid)


@contextlib.contextmanager
def peer(command, pid):
    with subprocess.Popen([*command, "-p", str(pid)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tool:
        time.sleep(PEER_START_SECONDS)
        assert tool.poll() is None, f"{command[0]} did not start"
        try:
            yield
        finally:
            tool.send_signal(signal.SIGINT)


def bpftrace_on_malloc(pid):
    libc = next(row.path for row in psutil.Process(pid).memory_maps() if "/libc.so" in row.path)
    return peer(["bpftrace", "-e", f"uprobe:{libc}:malloc /pid == {pid}/ {{ @[ustack] = sum(arg0) }}"], pid)


def doze(target):
    """A rival keeps the CPU from idling, whose cost in a virtual machine would drown that of the tools."""
    with start_target("Busy.cs") as rival:
        for program in (target, rival):
            os.sched_setaffinity(program.pid, {min(os.sched_getaffinity(0))})
        os.setpriority(os.PRIO_PROCESS, rival.pid, 19)
        rival.send("split 60000")
        target.ask(f"doze {WAITS}")
    return WAITS


def churn(target):
    return int(target.ask(f"churn {CHURN_MILLISECONDS}"))


def compare(title, source, workload, tools):
    """The first tool is the peer. They take turns, so that they meet the same noise."""
    tools = {"none": contextlib.nullcontext, **tools}
    readings = {name: [] for name in tools}
    with start_target(source) as target:
        workload(target)
        for name, tool in [*tools.items()] * ROUNDS:
            with tool(target.pid):
                before = main_thread_seconds(target.pid)
                events = workload(target)
                readings[name].append(1e6 * (main_thread_seconds(target.pid) - before) / events)
    costs = {name: statistics.median(values) for name, values in readings.items()}
    bare = costs.pop("none")
    theirs = next(iter(costs.values())) - bare
    rows = [(name, cost - bare, (cost - bare) / theirs) for name, cost in costs.items()]
    print(tabulate(rows, (f"{title} ({bare:.2f} us untraced)", "added CPU, us", "to the peer"), floatfmt=".2f"), "\n")


def start_with_sleepers(count):
    with start_target("Waits.cs") as target:
        target.ask(f"crowd {count}")
        with Tool("dotnet-profile", "-e", "offcpu", "--threads", target.pid) as tool:
            seconds = sum(psutil.Process(tool.popen.pid).cpu_times()[:2])
            time.sleep(0.1)
    return count, sum("Demo.Waits::WaitForResult" in stack for stack in tool.result.folded), seconds


def main():
    perf = ["perf", "record", "-e", "context-switches", "-c", "1", "-g", "-o", "/dev/null"]
    switches = {"perf record -g": partial(peer, perf), "offcpu": ours("-e", "offcpu"), "wall": ours("-e", "wall")}
    compare("a wait", "Waits.cs", doze, switches)
    allocations = {
        "bpftrace, malloc's entry alone": bpftrace_on_malloc,
        "malloc --max-rate 0": ours("-e", "malloc", "--max-rate", 0),
        "malloc --unfreed --max-rate 0": ours("-e", "malloc", "--unfreed", "--max-rate", 0),
        "malloc --unfreed, throttled": ours("-e", "malloc", "--unfreed"),
    }
    compare("a malloc and a free", "Leaks.cs", churn, allocations)
    print(tabulate(map(start_with_sleepers, CROWDS), ("threads asleep", "found", "CPU to arm, s"), floatfmt=".2f"))


if __name__ == "__main__":
    main()
