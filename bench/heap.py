"""dotnet-heapshot's time and memory on heaps of awkward shapes, at five million objects and at a tenth of that.

Some are saved snapshots and some are live processes. It fails if a heap takes 20 s or 1.5 GB, or if either grows much
faster than the heap.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate

from harness.programs import installed, start_target

MAX_SECONDS, MAX_BYTES, MAX_GROWTH = 20, 1.5e9, 20
SHAPES = ("array", "list", "ring", "cache", "tree", "random")
LIVE_ORDERS = {"orders": 2, "chain": 1, "web": 1}  # objects for each unit of the order


def references(shape, size):
    """The sources and the targets of a heap whose only root is object 0."""
    import numpy as np

    every, rest, half = np.arange(size), np.arange(1, size), np.arange(1, size // 2)
    random = np.random.default_rng(1)
    pairs = {
        "array": lambda: [(0 * half, half), (half, half + size // 2)],  # objects with one child each
        "list": lambda: [(rest - 1, rest)],
        "ring": lambda: [(every, (every + 1) % size), (every, (every - 1) % size)],  # linked both ways
        "cache": lambda: [(half - 1, half), (half, half - 1), (half, half + size // 2), (0 * half, half + size // 2)],
        "tree": lambda: [((rest - 1) // 2, rest), (rest, (rest - 1) // 2)],  # with links to the parents
        "random": lambda: [(rest - 1, rest), (every, random.integers(0, size, size))],
    }[shape]()
    return map(np.concatenate, zip(*pairs, strict=True))


def save_heap(shape, size, path):
    import numpy as np

    from dotnet_bpf.heap import storage
    from dotnet_bpf.heap.graph import Graph
    from dotnet_bpf.heap.snapshot import Origin, Snapshot

    sources, targets = references(shape, size)
    graph = Graph.from_degrees(np.bincount(sources, minlength=size), targets[np.argsort(sources, kind="stable")])
    types = np.random.default_rng(2).integers(0, 500, size) if shape == "random" else np.arange(size) % 3
    names, first = [f"Demo.Type{number}" for number in range(500)], np.zeros(1, int)
    with open(path, "wb") as file:
        storage.save(Snapshot(Origin(shape), names, types, np.full(size, 32), graph, ["stack"], first, first), file)


def measure(*arguments):
    """Seconds on the CPU, seconds on the clock, and peak bytes."""
    start = time.monotonic()
    command = [installed("dotnet-heapshot"), "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        messages = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, messages
    return usage.ru_utime + usage.ru_stime, time.monotonic() - start, usage.ru_maxrss << 10


def measure_saved(shape, size):
    with tempfile.NamedTemporaryFile() as file:
        with ProcessPoolExecutor(1) as builder:  # a child's peak memory starts from its parent's
            builder.submit(save_heap, shape, size, file.name).result()
        return measure(file.name)


def measure_live(order, size):
    with start_target("Hoard.cs") as target:
        target.ask(f"{order} {size // LIVE_ORDERS[order]}")
        return measure(target.pid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=5_000_000)
    parser.add_argument("heaps", nargs="*", default=[*SHAPES, *LIVE_ORDERS], help="default: %(default)s")
    options = parser.parse_args()
    rows, passed = [], True
    for name in options.heaps:
        run, label = (measure_live, f"live: {name}") if name in LIVE_ORDERS else (measure_saved, f"saved: {name}")
        small_cpu, _, small_peak = run(name, options.objects // 10)
        cpu, clock, peak = run(name, options.objects)
        rows.append((label, cpu, clock, peak / 1e6, cpu / small_cpu, peak / small_peak))
        passed &= clock < MAX_SECONDS and peak < MAX_BYTES and max(rows[-1][-2:]) < MAX_GROWTH
    headers = (f"{options.objects:,} objects", "CPU s", "clock s", "peak MB", "CPU / tenth's", "peak / tenth's")
    print(tabulate(rows, headers, floatfmt=".1f"))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
