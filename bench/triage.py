"""How much dotnet-triage slows a service that uses every CPU. Runs with and without it alternate."""

import statistics
import sys

from harness import dotnet
from harness.incidents import troubled
from harness.programs import Tool

ROUNDS, REQUESTS, MOST = 15, 48_000, 0.03


def slowdown(version):
    with troubled(version) as target:

        def timing():
            return int(target.ask(f"time {REQUESTS}"))

        bare, slowdowns = [timing() for _ in range(5)], []
        for _ in range(ROUNDS):
            with Tool("dotnet-triage", target.pid, 600):
                traced = timing()
            bare.append(timing())
            slowdowns.append(traced / statistics.mean(bare[-2:]) - 1)
    low, middle, high = statistics.quantiles(slowdowns)
    rate = REQUESTS / statistics.median(bare) * 1e6
    print(f".NET {version}, {rate:,.0f} requests a second: {middle:.1%} slower (quartiles {low:.1%} and {high:.1%}).")
    return middle


if __name__ == "__main__":
    sys.exit(max(map(slowdown, dotnet.CURRENT)) > MOST)
