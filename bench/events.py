"""What four events in one run cost, beside each alone: the target's CPU time for fixed work, and the tool's memory."""

import statistics
import sys
import tempfile

from _peers import main_thread_seconds, measure

from harness.programs import installed, start_target

EVENTS = ["cpu-clock", "offcpu", "alloc", "gc"]
TOGETHER = ",".join(EVENTS)
ORDERS = ["parcels 3000000", "young 20", "sleep 1"] * 30
ROUNDS = 7
MAX_MEMORY_RATIO = 1.5


def cost_of(target, events, folder):
    """The target's seconds, and the tool's peak MiB."""
    seconds = []

    def work():
        before = main_thread_seconds(target.pid)
        for order in ORDERS:
            target.ask(order)
        seconds.append(main_thread_seconds(target.pid) - before)

    if events is None:
        work()
        return seconds[0], 0
    command = [installed("dotnet-profile"), "-e", events, "--timeline", "-o", f"{folder}/x.pb.gz", target.pid]
    memory = measure(command, workload=work).memory
    return seconds[0], memory


def main():
    runs = {events: [] for events in (None, *EVENTS, TOGETHER)}
    with start_target("Eventful.cs", DOTNET_TieredCompilation="0") as target, tempfile.TemporaryDirectory() as folder:
        cost_of(target, TOGETHER, folder)  # to fill the cache
        for _ in range(ROUNDS):
            for events, costs in runs.items():
                costs.append(cost_of(target, events, folder))
    # Noise only ever adds time, so the quickest round is the truest.
    seconds = {events: min(cost[0] for cost in costs) for events, costs in runs.items()}
    memory = {events: statistics.median(cost[1] for cost in costs) for events, costs in runs.items()}
    alone = seconds.pop(None)
    added = {events: each / alone - 1 for events, each in seconds.items()}
    for events in added:
        print(f"{events:<28}{added[events]:+8.1%} of the target's {alone:.2f} s{memory[events]:8.0f} MiB")
    summed, ratio = sum(added[event] for event in EVENTS), memory[TOGETHER] / memory[EVENTS[0]]
    print(f"{'the sum of the four':<28}{summed:+8.1%}; together, {ratio:.2f}x the memory of {EVENTS[0]}")
    noise = statistics.median(cost[0] for cost in runs[None]) / alone - 1
    print(f"{'noise, with no tool':<28}{noise:+8.1%}")
    return 0 if added[TOGETHER] <= summed + noise and ratio <= MAX_MEMORY_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
