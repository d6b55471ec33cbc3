"""What dotnet-recorder takes itself, beside one service and beside a hundred idle ones, and how it slows a busy one."""

import os
import statistics
import sys
import tempfile
import time

from _load import peak_mib, rate_for, share_of_a_core
from _peers import WARM_UP_SECONDS

from harness import dotnet
from harness.incidents import troubled
from harness.namespaces import UNSHARE, idle_processes
from harness.programs import Tool

SETTLING_SECONDS, SECONDS = 30, 60
ROUNDS, ROUND_SECONDS = 11, 6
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


def slowdown():
    """The service is its own client and keeps every CPU busy, so the recorder's own CPU time is taken from it."""
    medians = []
    for version in dotnet.CURRENT:
        with troubled(version) as target:
            target.ask("busy")
            time.sleep(WARM_UP_SECONDS)
            bare, slowdowns = [rate_for(target, ROUND_SECONDS)], []
            for _ in range(ROUNDS):
                with Tool("dotnet-recorder", target.pid):
                    time.sleep(13)  # its first review builds what the later ones use
                    recorded = rate_for(target, ROUND_SECONDS)
                bare.append(rate_for(target, ROUND_SECONDS))
                slowdowns.append(statistics.mean(bare[-2:]) / recorded - 1)
        low, middle, high = statistics.quantiles(slowdowns)
        rate = statistics.median(bare)
        print(f".NET {version}, {rate:,.0f} requests a second: {middle:.1%} slower ({low:.1%} to {high:.1%})")
        medians.append(middle)
    return max(medians) <= MOST_SLOWDOWN


if __name__ == "__main__":
    if os.getpid() != 1:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    results = [part() for part in [globals()[name] for name in sys.argv[1:]] or [own_cost, many, slowdown]]
    sys.exit(not all(results))
