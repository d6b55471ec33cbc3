"""How much sampling at 99 Hz slows a CPU-bound target. Runs with and without the tool alternate."""

import statistics

from harness.programs import Tool, start_target

ROUNDS, TIMINGS, CALLS = 15, 20, 30_000_000


def main():
    with start_target("Stress.cs", DOTNET_TieredCompilation="0") as target:

        def timing():
            return statistics.median(int(target.ask(f"time {CALLS}")) for _ in range(TIMINGS))

        ratios = []
        for _ in range(ROUNDS):
            before = timing()
            with Tool("dotnet-profile", target.pid):
                traced = timing()
            ratios.append(2 * traced / (before + timing()) - 1)
    low, middle, high = statistics.quantiles(ratios)
    print(
        f"Sampling at 99 Hz slows the target by {middle:.2%} (median of {ROUNDS}; quartiles {low:.2%} and {high:.2%})."
    )


if __name__ == "__main__":
    main()
