"""Brief processes, many processes, and one that is in trouble."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from harness import dotnet
from harness.leftovers import eventually
from harness.namespaces import idle_processes, in_own_pid_namespace, run_job
from harness.programs import Tool, run

pytestmark = pytest.mark.statistical  # all of these rest on samples

BURN = "Demo.Busy::Burn"


def profile_jobs(count, source, *orders, options=(), version="10.0", before=":"):
    job = shlex.join(dotnet.dotnet_command(dotnet.compile_csharp(source), version, *orders))
    script = f"{before}; for n in $(seq {count}); do {job}; done"
    return run("dotnet-profile", *options, "--", "sh", "-c", script, env=dotnet.environment())


def total_in(result, frame):
    """Over all intervals."""
    return sum(int(line.rpartition(" ")[2]) for line in result.stdout.splitlines() if frame in line)


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_thirty_brief_jobs_give_the_samples_of_one_long_one(version):
    options = {"options": ["-F", 499], "version": version}
    brief, long = (profile_jobs(count, "Busy.cs", f"burn {3000 // count}", **options) for count in (30, 1))
    assert brief.weight(BURN) >= 0.9 * long.weight(BURN) > 1000


def test_the_exceptions_that_brief_jobs_throw_too_early_are_owned_up_to():
    result = profile_jobs(10, "Eventful.cs", "throw 10", "sleep 100", "throw 3", options=["-e", "exception"])
    assert 0 < result.weight("Demo.Refusal") <= 130
    named = re.findall(r"Eventful \(pid \d+\): ", result.stderr)
    assert len(named) + sum(map(int, re.findall(r"the same goes for (\d+) more", result.stderr))) >= 10
    assert len(result.stderr.splitlines()) < 12


def test_a_child_that_starts_while_the_kernels_ring_is_full_is_found_and_the_loss_is_told():
    flood = "import mmap\nfor _ in range(20000): mmap.mmap(-1, 4096, prot=mmap.PROT_EXEC | mmap.PROT_READ).close()"
    job = shlex.join(dotnet.dotnet_command(dotnet.compile_csharp("Busy.cs"), "10.0", "burn 2000"))
    script = f"kill -STOP $PPID; {sys.executable} -c '{flood}'; {job} & sleep 0.3; kill -CONT $PPID; wait"
    # On one CPU, since each has its own ring.
    result = run("dotnet-profile", "--", "taskset", "-c", "0", "sh", "-c", script, env=dotnet.environment())
    assert result.weight(BURN) > 50
    assert "processes started too fast to be followed" in result.stderr


@pytest.mark.thorough
@in_own_pid_namespace
def test_thirty_idle_processes_are_reported_each_second_and_a_job_between_is_seen():
    with idle_processes(30) as (stopped, *_):
        os.kill(stopped.pid, signal.SIGSTOP)
        with Tool("dotnet-profile", "--all", "-i", 1) as tool:
            time.sleep(2.2)
            run_job("burn 500")
            time.sleep(3)
    lengths = [float(seconds) for seconds in re.findall(r"samples? in ([\d.]+) s", tool.result.stderr)]
    assert len(lengths) >= 6 and max(lengths) < 1.5, tool.result.stderr
    assert 40 <= total_in(tool.result, BURN) <= 60, tool.result.stdout


@pytest.mark.thorough
@in_own_pid_namespace
def test_the_files_of_ended_processes_are_let_go_without_a_report():
    with Tool("dotnet-profile", "--all", "-F", 499) as tool:
        ours = psutil.Process(tool.popen.pid)
        before = ours.num_fds()
        for _ in range(20):
            run_job("burn 200")
        assert eventually(lambda: ours.num_fds() <= before + 4), ours.open_files()  # the relay's, and KernelSymbols'
    assert len({stack[0] for stack in tool.result.folded if BURN in stack}) == 20, tool.result.stderr


@pytest.mark.thorough
@in_own_pid_namespace
def test_more_containers_than_there_are_namespace_slots_may_come_and_go():
    job = dotnet.dotnet_command(dotnet.compile_csharp("Busy.cs"), "10.0", "burn 300")
    with Tool("dotnet-profile", "--all", "-F", 499) as tool:
        for _ in range(20):
            subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", *job], env=dotnet.environment(), check=True)
    assert len({stack[0] for stack in tool.result.folded if BURN in stack}) == 20, tool.result.stderr
