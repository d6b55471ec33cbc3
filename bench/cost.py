"""What a 5 s profile of PowerShell costs, beside stock profile-bpfcc, and what the unwind tables add to start-up."""

import os
import sys
import tempfile
import time
from pathlib import Path

from _peers import WARM_UP_SECONDS, holds_a_perf_event, measure, median, stock_bcc_environment

from harness.programs import installed
from harness.workloads import powershell

ROUNDS = 5
WITHOUT_TABLES = """
import sys
from dotnet_bpf.cli.profile.command import main
from dotnet_bpf.unwind.regions import CodeRegions
CodeRegions.update = lambda self: False
sys.exit(main())
"""


def one_round(pid, stock_environment):
    ours, bare = [installed("dotnet-profile")], [sys.executable, "-c", WITHOUT_TABLES]
    stock = ["/usr/sbin/profile-bpfcc", "-F", 99, "-f", "-p", pid, 5]
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "XDG_CACHE_HOME": folder}
        costs = {"profile-bpfcc": measure(stock, stock_environment, wait_until_armed=holds_a_perf_event)}
        costs["empty cache"] = measure([*ours, pid, 5], env)
        costs["warm cache"] = measure([*ours, pid, 5], env)
        costs["no tables"] = measure([*bare, pid, 0.1], env)
        for table in Path(folder).glob("**/unwind-*"):
            table.unlink()
        costs["cold tables"] = measure([*ours, pid, 0.1], env)
    return costs


def main():
    with powershell() as target, stock_bcc_environment() as stock_environment:
        time.sleep(WARM_UP_SECONDS)
        rounds = [one_round(target.pid, stock_environment) for _ in range(ROUNDS)]
    costs = {name: median([costs[name] for costs in rounds]) for name in rounds[0]}
    print(f"{'median of ' + str(ROUNDS):<16}{'armed, s':>18}{'CPU, s':>18}{'peak MiB':>18}")
    for name in ("profile-bpfcc", "empty cache", "warm cache"):
        pairs = zip(costs[name], costs["profile-bpfcc"], strict=True)
        print(f"{name:<16}" + "".join(f"{ours:10.2f} ({ours / peer:.2f}x)" for ours, peer in pairs))
    warm, cold = (costs[name].armed - costs["no tables"].armed for name in ("warm cache", "cold tables"))
    print(f"The unwind tables add {warm:.2f} s to start-up from the cache, and {cold:.2f} s when they are built.")


if __name__ == "__main__":
    main()
