"""How much sampling at 99 Hz slows a CPU-bound target. Runs with and without the tool alternate.

A virtual machine's speed wanders by more than the effect, so the target also times its own interruptions.
"""

import statistics

from harness.programs import Tool, start_target

ROUNDS, TIMINGS, CALLS, SPIN_MILLISECONDS = 21, 15, 20_000_000, 50


def measure(target):
    """The time of a fixed task, and the share of a spin that interrupts take.

    Each try holds its share of the samples, and noise only adds, so the best try counts.
    """
    ticks = min(int(target.ask(f"time {CALLS}")) for _ in range(TIMINGS))
    return ticks, min(int(target.ask(f"interrupted {SPIN_MILLISECONDS}")) for _ in range(TIMINGS)) / 1e6


def main():
    slowdowns, interruptions = [], []
    with start_target("Stress.cs", DOTNET_TieredCompilation="0") as target:
        after = measure(target)
        for _ in range(ROUNDS):
            before = after
            with Tool("dotnet-profile", target.pid):
                ticks, interrupted = measure(target)
            after = measure(target)
            bare_ticks, bare_interrupted = map(statistics.mean, zip(before, after, strict=True))
            slowdowns.append(ticks / bare_ticks - 1)
            interruptions.append(interrupted - bare_interrupted)
    for name, values in (("A fixed task is slower by", slowdowns), ("Added interruptions take", interruptions)):
        low, middle, high = statistics.quantiles(values)
        print(f"{name} {middle:.2%} (median of {ROUNDS}; quartiles {low:.2%} and {high:.2%}).")


if __name__ == "__main__":
    main()
