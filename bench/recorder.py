"""What dotnet-recorder takes itself, beside one service and beside a hundred idle ones, and how it slows a busy one."""

import math
import os
import statistics
import sys
import tempfile
import time

from _load import cpu_seconds, own_cpu_seconds, peak_mib, share_of_a_core
from _peers import WARM_UP_SECONDS

from harness import dotnet
from harness.incidents import troubled
from harness.namespaces import UNSHARE, idle_processes
from harness.programs import Tool

SETTLING_SECONDS, SECONDS = 30, 60
ROUNDS, ROUND_SECONDS = 3, 12
ON_ONE_CPU = "taskset", "--cpu-list", "0"
MOST_SLOWDOWN, MOST_CORES, MOST_MIB = 0.01, 0.02, 150
MOST_CORES_FOR_MANY, MOST_MIB_FOR_MANY = 0.05, 400


def cost_of(name, subject):
    with tempfile.TemporaryDirectory() as folder, Tool("dotnet-recorder", "-o", folder, subject) as tool:
        time.sleep(SETTLING_SECONDS)
        share, memory = share_of_a_core(tool.popen.pid, SECONDS), peak_mib(tool.popen.pid)
    print(f"{name}: {share:.1%} of a core, {memory:.0f} MiB, {len(tool.result.stdout.splitlines())} incidents")
    return share, memory


def own_cost():
    costs = []
    for version in dotnet.CURRENT:
        for load in "light", "busy":
            with troubled(version) as target:
                target.ask(load)
                time.sleep(WARM_UP_SECONDS)
                costs.append(cost_of(f".NET {version}, {load}", target.pid))
    return all(share <= MOST_CORES and memory <= MOST_MIB for share, memory in costs)


def many():
    with idle_processes(100):
        share, memory = cost_of("100 idle processes", "--all")
    return share <= MOST_CORES_FOR_MANY and memory <= MOST_MIB_FOR_MANY


def cpu_for_a_request(targets):
    """Of each, over the same seconds."""

    def read():
        return [(int(it.ask("served")), cpu_seconds(it.pid)) for it in targets]

    before = read()
    time.sleep(ROUND_SECONDS)
    return [(cpu - then) / (served - earlier) for (served, cpu), (earlier, then) in zip(read(), before, strict=True)]


def beside_its_twin(recorded, twin):
    """How much dearer its requests are, and the recorder's share of all CPUs."""
    with Tool("dotnet-recorder", recorded.pid) as tool:
        time.sleep(13)  # its first review builds what the later ones use
        before = own_cpu_seconds(tool.popen.pid)
        ours, theirs = cpu_for_a_request([recorded, twin])
        return ours / theirs, (own_cpu_seconds(tool.popen.pid) - before) / ROUND_SECONDS / os.cpu_count()


def slowdown():
    """The machine's speed wanders by far more than the bound, so two equal services share a CPU, and swap roles."""
    means = []
    for version in dotnet.CURRENT:
        with troubled(version, ON_ONE_CPU) as first, troubled(version, ON_ONE_CPU) as second:
            for each in first, second:
                each.ask("busy")
            time.sleep(3 * WARM_UP_SECONDS)
            rounds = [(beside_its_twin(first, second), beside_its_twin(second, first)) for _ in range(ROUNDS)]
        dearer = [math.sqrt(one[0] * other[0]) - 1 for one, other in rounds]
        mean, error = statistics.mean(dearer), statistics.stdev(dearer) / math.sqrt(ROUNDS)
        own = statistics.mean(share for pair in rounds for _, share in pair)
        print(
            f".NET {version}: a request is {mean:.2%} dearer (± {error:.2%}); the recorder takes {own:.2%} of the CPUs"
        )
        means.append(mean)
    return max(means) <= MOST_SLOWDOWN


if __name__ == "__main__":
    if os.getpid() != 1:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    results = [part() for part in [globals()[name] for name in sys.argv[1:]] or [own_cost, many, slowdown]]
    sys.exit(not all(results))
