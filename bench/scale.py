"""The tool's cost at the usual size and at ten times that. Neither ratio should be above 10."""

import tempfile

from _peers import measure

from harness.programs import installed, start_target

# What is made before the run, what is done during it, the options, and the usual size.
CASES = {
    "threads": ("threads {}", "spin 2000", (), 100),
    "threads, -e wall": ("threads {}", "spin 2000", ("-e", "wall"), 100),
    "dynamic methods": ("emit {}", "spin 2000", (), 50_000),
    "distinct stacks": ("work 1", "stacks {}", ("-e", "page-faults", "-c", 1), 10_000),
}


def cost_at(size, before, during, options):
    with start_target("Stress.cs") as target, tempfile.TemporaryFile() as output:
        target.ask(before.format(size))
        command = [installed("dotnet-profile"), *options, target.pid]
        cost = measure(command, workload=lambda: target.ask(during.format(size)), output=output)
        output.seek(0)
        assert b"[lost]" not in output.read()
    return cost


def main():
    print(f"{'':<18}{'size':>9}{'armed, s':>10}{'CPU, s':>9}{'peak MiB':>10}")
    for name, (*case, size) in CASES.items():
        cost_at(1, *case)  # to fill the cache
        usual, large = cost_at(size, *case), cost_at(10 * size, *case)
        for count, cost in ((size, usual), (10 * size, large)):
            print(f"{name:<18}{count:9,}{cost.armed:10.2f}{cost.cpu:9.2f}{cost.memory:10.0f}")
        print(
            f"{'':<27}{large.armed / usual.armed:9.1f}x{large.cpu / usual.cpu:8.1f}x{large.memory / usual.memory:9.1f}x"
        )


if __name__ == "__main__":
    main()
