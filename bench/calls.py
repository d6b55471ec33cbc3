"""What dotnet-requests adds to the CPU time of a call, and how close its latencies are to the caller's own."""

import contextlib
import os
import statistics
import sys
import time
from pathlib import Path

from harness import calling, dotnet
from harness.programs import Tool

ROUNDS, BATCHES, CALLS = 3, 5, 1000
MOST_ADDED_US = {
    "sql pg": 25,
    "sql pgtls": 25,
    "sql my": 25,
    "sql mytls": 25,
    "http plain": 25,
    "http tls": 25,
    "http h2": 50,
}
MOST_DIFFERENCE_US = 100
# The caller and its server share a core. Else the cost of waking an idle one would come and go, and drown ours.
FIRST, *_, LAST = sorted(os.sched_getaffinity(0))
ELSEWHERE = ("taskset", "-c", str(LAST))


def microseconds(worker, way, *, traced):
    with Tool("dotnet-requests", "--max-rate", 0, worker.pid, prefix=ELSEWHERE) if traced else contextlib.nullcontext():
        worker.ask(f"work {way} loop 300")
        batches = [microseconds_in_batch(worker, way) for _ in range(BATCHES)]
    worker.take_records()
    return statistics.median(batches)


def microseconds_in_batch(worker, way):
    def cpu_ns():
        return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{worker.pid}/task").glob("*/schedstat"))

    before = cpu_ns()
    worker.ask(f"work {way} loop {CALLS}")
    return (cpu_ns() - before) / CALLS / 1000


def difference(worker, way):
    """By how many microseconds the caller's own median is above ours."""
    worker.take_records()
    with Tool("dotnet-requests", "--json", "--max-rate", 0, worker.pid, prefix=ELSEWHERE) as tool:
        worker.ask(f"work {way} loop {CALLS}")
    ours = max(tool.result.reports[0]["calls"], key=lambda call: call["count"])["latency"]["p50_ns"]
    return (statistics.median(each["Ns"] for each in worker.take_records()) - ours) / 1000


def measure(servers, version, way):
    # A pool's thread that spins for work would hide the cost.
    with calling.Service(servers | {"DOTNET_ThreadPool_UnfairSemaphoreSpinLimit": "0"}, version, "worker") as worker:
        for traced in True, False, True:
            microseconds(worker, way, traced=traced)
            time.sleep(0.2)
        rounds = [[microseconds(worker, way, traced=traced) for traced in (False, True)] for _ in range(ROUNDS)]
        short = difference(worker, way)
    bare, added = statistics.median(it[0] for it in rounds), statistics.median(it[1] - it[0] for it in rounds)
    print(f".NET {version}, {way}: adds {added:.1f} us to {bare:.1f} us; the median is {short:.0f} us under its own.")
    return added <= MOST_ADDED_US[way] and abs(short) <= MOST_DIFFERENCE_US


if __name__ == "__main__":
    os.sched_setaffinity(0, {FIRST})
    with calling.servers() as variables:
        results = [measure(variables, version, way) for version in dotnet.CURRENT for way in MOST_ADDED_US]
    sys.exit(not all(results))
