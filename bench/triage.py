"""How much dotnet-triage slows a service that uses every CPU. Runs with and without it alternate."""

import statistics
import sys
import time
from typing import NamedTuple

from dotnet_bpf.cli.triage import DEFAULT_SECONDS
from harness import dotnet
from harness.incidents import troubled
from harness.programs import Tool

ROUNDS, WARM_UP_SECONDS, MOST = 15, 15, 0.03


class Reading(NamedTuple):
    time: float
    served: int

    def rate_since(self, earlier):
        return (self.served - earlier.served) / (self.time - earlier.time)


def slowdown(version):
    with troubled(version) as target:

        def read():
            served = int(target.ask("served"))
            return Reading(time.monotonic(), served)

        def rate_for(seconds):
            start = read()
            time.sleep(seconds)
            return read().rate_since(start)

        target.ask("busy")
        rate_for(WARM_UP_SECONDS)
        bare, watching, whole = [rate_for(DEFAULT_SECONDS / 2)], [], []
        for _ in range(ROUNDS):
            start = read()
            with Tool("dotnet-triage", target.pid, 600):
                watched = rate_for(DEFAULT_SECONDS)
            overall = read().rate_since(start)
            bare.append(rate_for(DEFAULT_SECONDS / 2))
            watching.append(statistics.mean(bare[-2:]) / watched - 1)
            whole.append(statistics.mean(bare[-2:]) / overall - 1)
    print(f".NET {version}, {statistics.median(bare):,.0f} requests a second:")
    for when, slowdowns in (("while it watches", watching), ("with its start and its report", whole)):
        low, middle, high = statistics.quantiles(slowdowns)
        print(f"  {middle:.1%} slower {when} (quartiles {low:.1%} and {high:.1%})")
    return statistics.median(watching)


if __name__ == "__main__":
    sys.exit(max(map(slowdown, dotnet.CURRENT)) > MOST)
