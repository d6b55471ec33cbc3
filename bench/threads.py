"""How the time and the memory of dotnet-threads grow with a process's threads and heap."""

import os
import statistics
import subprocess
import sys
import time

import psutil
from tabulate import tabulate

from harness.programs import installed, start_target

ROUNDS = 3
SIZES = ((0, 0, 0), (0, 0, 10**6), (250, 256, 0), (1000, 1024, 0))  # threads, the heap's megabytes, pending calls
LIMIT_SECONDS = 3


def cost(pid):
    """Seconds, seconds of CPU, and peak MiB."""
    started = time.monotonic()
    tool = subprocess.Popen([installed("dotnet-threads"), str(pid)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(tool.pid, 0)
    assert status == 0
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(threads, megabytes, calls):
    with start_target("Hung.cs") as target:
        for order in (f"heap {megabytes}", f"crowd {threads}", "cycle 2", "awaits 1000", f"pile {calls // 2}"):
            target.ask(order)
        cost(target.pid)  # fills the cache
        process = psutil.Process(target.pid)
        before = process.memory_info().rss
        medians = map(statistics.median, zip(*(cost(target.pid) for _ in range(ROUNDS)), strict=True))
        return process.num_threads(), calls, before >> 20, *medians, (process.memory_info().rss - before) >> 10


rows = [measure(*size) for size in SIZES]
print(
    tabulate(rows, ("THREADS", "CALLS", "TARGET MiB", "SECONDS", "CPU", "PEAK MiB", "TARGET GREW KiB"), floatfmt=".2f")
)
sys.exit(f"The largest took more than {LIMIT_SECONDS} s." if rows[-1][3] > LIMIT_SECONDS else 0)
