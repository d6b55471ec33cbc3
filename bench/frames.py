"""How many stacks end without a useful name, how many inlined frames are found, and what both cost."""

import re
import statistics
import sys
import time
from functools import partial

from _peers import WARM_UP_SECONDS, measure

from harness import dotnet, inlining
from harness.programs import installed, run, start_target
from harness.workloads import powershell

HERTZ, SECONDS, ORACLE_SECONDS, WARM_REQUESTS, ROUNDS = 499, 4, 20, 60_000, 7
WITHOUT = """
import sys
from dotnet_bpf.cli.profile.command import main
from dotnet_bpf.symbols.symbolizer import Symbolizer
from dotnet_bpf.targets.target import Target
def plain(self, runtime, jit):
    self.symbolizer = Symbolizer(self.space, self.assemblies, jit, self._options)
Target._make_symbolizer = plain
sys.exit(main())
"""


def unnamed(pid):
    closing = run("dotnet-profile", "-F", HERTZ, pid, SECONDS).stderr
    return re.search(r"(\S+) of stacks end without a useful name", closing)[1]


def folded(pid, hertz, seconds):
    return run("dotnet-profile", "-F", hertz, "-aU", "--stack-storage-size", 200_000, pid, seconds).folded


def print_pairs(stacks, oracle):
    real_only = {}
    for stack, weight in stacks.items():
        key = tuple(frame for frame in stack if not frame.endswith("_[i]"))
        real_only[key] = real_only.get(key, 0) + weight
    for name, each in (("without inlined frames", real_only), ("with them", stacks)):
        verdicts = inlining.judge(each, oracle)
        verdicts.pop("not judged", None)
        judged = sum(chains.total() for chains in verdicts.values())
        print(f"  pairs {name}:", ", ".join(f"{chains.total() / judged:.2%} {key}" for key, chains in verdicts.items()))
    for chain, weight in verdicts["never shown"].items():
        print(f"    {weight} {';'.join(chain)}")


def print_cost(pid):
    def one(command):
        started = time.monotonic()
        cost = measure([*command, pid, 5])
        return time.monotonic() - started, cost.cpu

    rounds = [(one([sys.executable, "-c", WITHOUT]), one([installed("dotnet-profile")])) for _ in range(ROUNDS)]
    for column, unit in enumerate(("s in all", "s of CPU")):
        without, ours = (statistics.median(each[side][column] for each in rounds) for side in (0, 1))
        print(f"  a profile of 5 s: {ours:.2f} {unit}, against {without:.2f} without both ({ours / without:.2f}x)")


def main():
    for version in dotnet.CURRENT:
        start = partial(start_target, "Storefront.cs", version, web=True)
        with start(**inlining.NO_INLINING) as target:
            target.ask("300")
            oracle = folded(target.pid, 4999, ORACLE_SECONDS)
        with start() as target:
            warming = unnamed(target.pid)
            target.ask(WARM_REQUESTS)
            print(f"The service on .NET {version}: {warming} unnamed while it warms, then {unnamed(target.pid)}")
            print_pairs(folded(target.pid, HERTZ, SECONDS), oracle)
            if version == dotnet.CURRENT[-1]:
                print_cost(target.pid)
    with powershell() as target:
        warming = unnamed(target.pid)
        time.sleep(WARM_UP_SECONDS)
        print(f"PowerShell: {warming} unnamed while it warms, then {unnamed(target.pid)}")
        print_cost(target.pid)


if __name__ == "__main__":
    main()
