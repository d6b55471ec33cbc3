"""What dotnet-triage costs an idle service beside dotnet-counters, a saturated one, and the machine with -i."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _load import Reading, cpu_seconds, own_cpu_seconds, rate_for
from _peers import WARM_UP_SECONDS, microsoft_tool, whole_cost

from harness import dotnet
from harness.incidents import outage, troubled
from harness.programs import Tool, installed

ROUNDS, IDLE_ROUNDS, SECONDS, INTERVALS = 15, 3, 5, 12
MOST_OF_PEER, MOST_SLOWDOWN, MOST_CORES, MOST_LATE_SECONDS = 0.25, 0.03, 0.03, 1


def slowdown(version):
    with troubled(version) as target:
        target.ask("busy")
        time.sleep(WARM_UP_SECONDS)
        bare, watching, whole = [rate_for(target, SECONDS)], [], []
        for _ in range(ROUNDS):
            start = Reading.of(target)
            with Tool("dotnet-triage", target.pid, 600):
                watched = rate_for(target, SECONDS)
            overall = Reading.of(target).rate_since(start)
            bare.append(rate_for(target, SECONDS))
            watching.append(statistics.mean(bare[-2:]) / watched - 1)
            whole.append(statistics.mean(bare[-2:]) / overall - 1)
    print(f".NET {version}, {statistics.median(bare):,.0f} requests a second:")
    for when, slowdowns in (("while it watches", watching), ("with its start and its report", whole)):
        low, middle, high = statistics.quantiles(slowdowns)
        print(f"  {middle:.1%} slower {when} (quartiles {low:.1%} and {high:.1%})")
    return statistics.median(watching) <= MOST_SLOWDOWN


def idle_cost(version):
    """Each run has a new service, since a first session costs the most."""

    def cost(command_for):
        with outage("idle", version=version) as target, tempfile.TemporaryDirectory() as folder:
            time.sleep(3)
            before = cpu_seconds(target.pid)
            whole_cost(command_for(target.pid, Path(folder, "counters.csv")))
            return cpu_seconds(target.pid) - before

    commands = (
        lambda pid, _: [installed("dotnet-triage"), pid, SECONDS],
        lambda pid, file: microsoft_tool("counters", "collect", "-p", pid, "--duration", f"0:0:{SECONDS}", "-o", file),
    )
    rounds = [[cost(command) for command in commands] for _ in range(IDLE_ROUNDS)]
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    print(f".NET {version}, idle: it takes {ours * 1000:.0f} ms of CPU, and {peer * 1000:.0f} ms with dotnet-counters")
    return ours <= MOST_OF_PEER * peer


def dashboard(version):
    """From its second report on, beside a service with a light load."""
    with troubled(version) as target:
        target.ask("light")
        time.sleep(WARM_UP_SECONDS)
        command = [installed("dotnet-triage"), "--json", "-i", str(SECONDS), str(target.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tool:
            times, cpu = zip(
                *((time.monotonic(), own_cpu_seconds(tool.pid)) for _ in itertools.islice(tool.stdout, INTERVALS + 1)),
                strict=True,
            )
            tool.terminate()
    cores = (cpu[-1] - cpu[0]) / (times[-1] - times[0])
    late = max(later - earlier for earlier, later in itertools.pairwise(times)) - SECONDS
    print(f".NET {version}, -i {SECONDS}: the tool takes {cores:.1%} of a core; a report is at most {late:.2f} s late")
    return cores <= MOST_CORES and late <= MOST_LATE_SECONDS


if __name__ == "__main__":
    parts = [globals()[name] for name in sys.argv[1:]] or [idle_cost, dashboard, slowdown]
    results = [part(version) for part in parts for version in dotnet.CURRENT]
    sys.exit(not all(results))
