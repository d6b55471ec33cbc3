"""What `--all -i 10` costs with a hundred idle processes, beside the same with ten."""

import os
import sys
import time

from _load import own_cpu_seconds, peak_mib, share_of_a_core

from harness.namespaces import UNSHARE, idle_processes
from harness.programs import Tool

SECONDS = 30
MAX_SHARE_OF_A_CORE, MAX_MIB = 0.02, 300


def cost_with(count):
    """The time until it samples, its share of a core from then on, and its peak memory. The relay counts too."""
    with idle_processes(count):
        started = time.monotonic()
        with Tool("dotnet-profile", "--all", "-i", 10) as tool:
            armed = time.monotonic() - started
            time.sleep(9)  # the processes list their methods once, at the start
            pid = tool.popen.pid
            return armed, own_cpu_seconds(pid), share_of_a_core(pid, SECONDS), peak_mib(pid)


def main():
    if os.getpid() != 1:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    print(f"{'processes':>10}{'armed, s':>10}{'CPU to start, s':>17}{'of a core':>11}{'peak MiB':>10}")
    for count in 10, 100:
        armed, start_cpu, share, memory = cost_with(count)
        print(f"{count:10}{armed:10.1f}{start_cpu:17.1f}{share:11.1%}{memory:10.0f}")
    return 0 if share <= MAX_SHARE_OF_A_CORE and memory <= MAX_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
