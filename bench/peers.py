"""Our commands beside Microsoft's for the same job, on a small service and on RavenDB, idle after some load."""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from _load import cpu_seconds
from _peers import microsoft_tool, whole_cost

from harness.programs import installed
from harness.ravendb import RavenDB
from harness.spiking import spiking

ROUNDS, SECONDS = 3, 5
SETTLING_SECONDS = 5  # a younger process may be a brief one, whose code we name as it appears
MOST_IN_TARGET, MOST_OWN = 0.25, 1
COLUMNS = "CPU in the target", "the tool's CPU", "until the answer"
API = "import sys, dotnet_bpf; print(len(dotnet_bpf.open_process(sys.argv[1]).profile(float(sys.argv[2])).stacks))"


def jobs(pid, file):
    """Ours and theirs. A trace is no answer until it has been read, which this leaves out in their favour."""
    timed = "collect", "-p", pid, "--duration", f"0:0:0:{SECONDS}", "-o", file
    return {
        "triage; counters": ([installed("dotnet-triage"), pid, SECONDS], microsoft_tool("counters", *timed)),
        "profile; trace": ([installed("dotnet-profile"), pid, SECONDS], microsoft_tool("trace", *timed)),
        "the API; trace": ([sys.executable, "-c", API, pid, SECONDS], microsoft_tool("trace", *timed)),
        "threads; stack": ([installed("dotnet-threads"), pid], microsoft_tool("stack", "report", "-p", pid)),
        "heapshot; gcdump": ([installed("dotnet-heapshot"), pid], microsoft_tool("gcdump", "report", "-p", pid)),
    }


@contextlib.contextmanager
def small_service(_folder):
    with spiking("10.0", "order 3000") as target:
        yield target


@contextlib.contextmanager
def ravendb(folder):
    with RavenDB(folder) as target:
        target.load(5).wait()
        yield target


def cost(start, command_for):
    """Each run has a new process, since a first session costs it the most."""
    with tempfile.TemporaryDirectory() as folder, start(Path(folder)) as target:
        time.sleep(SETTLING_SECONDS)
        before = cpu_seconds(target.pid)
        whole = whole_cost(command_for(target.pid, Path(folder, "output")))
        return cpu_seconds(target.pid) - before, whole.cpu, whole.seconds


def added_cost(start, job, side, idle_cores):
    in_target, own, seconds = cost(start, lambda pid, file: jobs(pid, file)[job][side])
    return max(0, in_target - idle_cores * seconds), own, seconds


def compare(start):
    print(f"{start.__name__:<18}" + "".join(f"{name:>26}" for name in COLUMNS))
    is_met = True
    idle_cores = statistics.median(cost(start, lambda *_: ["sleep", SECONDS])[0] for _ in range(ROUNDS)) / SECONDS
    for job in jobs(0, ""):
        rounds = [[added_cost(start, job, side, idle_cores) for side in (0, 1)] for _ in range(ROUNDS)]
        ours, theirs = (list(map(statistics.median, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
        cells = [f"{a:.2f} s; {b:.2f} s ({a / b:.2f}x)" for a, b in zip(ours, theirs, strict=True)]
        print(f"{job:<18}" + "".join(f"{cell:>26}" for cell in cells), flush=True)
        is_met &= all(
            a <= most * b for a, b, most in zip(ours, theirs, (MOST_IN_TARGET, MOST_OWN, MOST_OWN), strict=True)
        )
    return is_met


if __name__ == "__main__":
    results = [compare(start) for start in [globals()[name] for name in sys.argv[1:]] or [small_service, ravendb]]
    sys.exit(not all(results))
