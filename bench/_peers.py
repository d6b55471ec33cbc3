"""What the benchmarks share: the tools to measure against, and how a run's cost is taken."""

import contextlib
import ctypes
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from harness import dotnet

PR_SET_CHILD_SUBREAPER = 36
WARM_UP_SECONDS = 15  # for a busy program to reach tier 1


@contextlib.contextmanager
def stock_bcc_environment():
    """Stock bcc needs kernel headers: those of the running kernel, or else Debian's merged into one tree."""
    if Path(f"/lib/modules/{os.uname().release}/build").exists():
        yield dict(os.environ)
        return
    with tempfile.TemporaryDirectory() as tree:
        for part in ("common", "amd64"):
            headers = max(Path("/usr/src").glob(f"linux-headers-*-{part}"))
            for folder in ("include", "arch/x86/include"):
                shutil.copytree(headers / folder, Path(tree, folder), dirs_exist_ok=True, ignore_dangling_symlinks=True)
        yield {**os.environ, "BCC_KERNEL_SOURCE": tree}


class Cost(NamedTuple):
    armed: float  # seconds
    cpu: float  # seconds
    memory: float  # peak MiB


def says_sampling(tool):
    next(line for line in tool.stderr if line.startswith(b"Sampling"))


def holds_a_perf_event(tool):
    """Stock bcc says that it is sampling before it has compiled anything."""
    while tool.poll() is None:
        with contextlib.suppress(OSError):
            if any("perf_event" in os.readlink(entry) for entry in Path(f"/proc/{tool.pid}/fd").iterdir()):
                return
        time.sleep(0.01)


def measure(command, env=None, *, wait_until_armed=says_sampling, workload=None, output=subprocess.DEVNULL):
    """Runs a profiler to its end, or to the end of `workload`. Its helper processes count too."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    started = time.monotonic()
    tool = subprocess.Popen(list(map(str, command)), env=env, stdout=output, stderr=subprocess.PIPE)
    wait_until_armed(tool)
    armed = time.monotonic() - started
    helpers = psutil.Process(tool.pid).children()
    if workload:
        workload()
        tool.terminate()
    messages = tool.stderr.read()
    _, status, usage = os.wait4(tool.pid, 0)
    assert status == 0, (status, messages)
    usages = [usage]
    for helper in helpers:
        with contextlib.suppress(ChildProcessError):  # the tool waited for it, so it is counted already
            usages.append(os.wait4(helper.pid, 0)[2])
    return Cost(armed, sum(u.ru_utime + u.ru_stime for u in usages), sum(u.ru_maxrss for u in usages) / 1024)


class WholeCost(NamedTuple):
    seconds: float
    cpu: float  # seconds
    memory: float  # peak MiB


def whole_cost(command):
    """Of a command that ends by itself."""
    started = time.monotonic()
    with tempfile.TemporaryFile() as output:
        tool = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=dotnet.environment())
        _, status, usage = os.wait4(tool.pid, 0)
        assert status == 0, (output.seek(0), output.read())
    return WholeCost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def microsoft_tool(name, *arguments):
    """The command of dotnet-NAME, on our .NET 10."""
    dll = next((dotnet.DEPS / "peers").glob(f"**/dotnet-{name}.dll"))
    return [dotnet.dotnet_root("10.0") / "dotnet", "exec", "--roll-forward", "Major", dll, *arguments]


def main_thread_seconds(pid):
    """Its time on a CPU, to the nanosecond."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
