"""What timing an async method adds to a call that waits once: to its own, and to that of any other method."""

import contextlib
import statistics
from pathlib import Path

from harness.probes import COMMAND, UNTIERED, payments
from harness.programs import Tool

ROUNDS, CALLS = 3, 30_000
PROBED = {"no tool": None, "a probe on it": "Payments::Hop", "a probe on another method": "Payments::Pay"}


def cpu_ns(target):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{target.pid}/task").glob("*/schedstat"))


def cost_with(method, target):
    """The microseconds of CPU time for a call, and the bytes that it allocates."""
    with Tool(COMMAND, "--latency", "--max-rate", 0, target.pid, method) if method else contextlib.nullcontext():
        target.ask("hop 1000")
        before = cpu_ns(target)
        allocated = int(target.ask(f"hop {CALLS}").split()[0])
        return (cpu_ns(target) - before) / CALLS / 1000, allocated


def measure(version):
    with payments(version, **UNTIERED) as target:
        target.ask("pay+hop 2")
        rounds = [[cost_with(method, target) for method in PROBED.values()] for _ in range(ROUNDS)]
    for name, costs in zip(PROBED, zip(*rounds, strict=True), strict=True):
        microseconds, allocated = map(statistics.median, zip(*costs, strict=True))
        print(f".NET {version}, with {name}: {microseconds:.1f} us and {allocated:,} bytes a call.")


if __name__ == "__main__":
    for each in ("8.0", "10.0"):
        measure(each)
