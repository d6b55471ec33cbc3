"""How much sampling slows a CPU-bound target. Runs with and without the tool alternate.

A virtual machine's speed wanders by more than the effect at 99 Hz, so a high frequency is also measured and scaled.
"""

import statistics

from harness.programs import Tool, start_target

ROUNDS, TIMINGS, CALLS = 21, 15, 20_000_000
USUAL, HIGH = 99, 9999


def timing(target):
    return statistics.median(int(target.ask(f"time {CALLS}")) for _ in range(TIMINGS))


def main():
    slowdowns = {USUAL: [], HIGH: []}
    with start_target("Stress.cs", DOTNET_TieredCompilation="0") as target:
        bare = [timing(target)]
        for hertz in (USUAL, HIGH) * ROUNDS:
            with Tool("dotnet-profile", "-F", hertz, target.pid):
                traced = timing(target)
            bare.append(timing(target))
            slowdowns[hertz].append(traced / statistics.mean(bare[-2:]) - 1)
    for hertz, values in slowdowns.items():
        low, middle, high = statistics.quantiles(values)
        print(f"At {hertz:,} Hz it is {middle:.2%} slower (median of {ROUNDS}; quartiles {low:.2%} and {high:.2%}).")
    slowdown = statistics.median(slowdowns[HIGH])
    seconds = slowdown / (1 + slowdown) / HIGH
    print(f"So a sample takes {1e6 * seconds:.0f} us, and {USUAL} a second take {seconds * USUAL:.2%} of the time.")


if __name__ == "__main__":
    main()
