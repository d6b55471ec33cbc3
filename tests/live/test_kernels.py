"""Production kernels refuse programs that newer ones accept, so each change is tried on them."""

import subprocess
import sys

import pytest

from harness import dotnet, verifier
from harness.guest import TESTED_IN_CI, run_in_guest

pytestmark = pytest.mark.timeout(420)


def in_guest(kernel, *command):
    command = ["env", f"PYTHONPATH={dotnet.ROOT / 'tests'}", sys.executable, *command]
    # Above 2, Debian's kernels demand CAP_SYS_ADMIN, which would hide the want of any other capability.
    return run_in_guest(kernel, command, kernel_options="sysctl.kernel.perf_event_paranoid=2")


def here_and_in_guest(kernel, *command):
    """The first run compiles the targets, which takes minutes under emulation."""
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return in_guest(kernel, *command)


@pytest.mark.parametrize("kernel", TESTED_IN_CI)
def test_every_program_loads_within_the_budget(kernel):
    verifier.assert_within_budget(in_guest(kernel, "-m", "harness.verifier"))


@pytest.mark.statistical
def test_a_real_profile_and_a_real_probe_on_the_oldest_kernel():
    chosen = ["-k", "without_root or overlayfs", dotnet.ROOT / "tests/live/test_known_answers.py"]
    assert " 4 passed" in f" {here_and_in_guest(TESTED_IN_CI[0], '-m', 'pytest', '-p', 'no:cacheprovider', *chosen)}"


def test_limits_and_deaths_are_found_in_cgroup_version_2():
    deaths = f"{dotnet.ROOT}/tests/live/test_endings.py::test_each_hook_works_on_any_kernel"
    subprocess.run([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", deaths], check=True)  # it compiles
    tests = ["-k", "not page_cache", dotnet.ROOT / "tests/live/test_cgroup_views.py", deaths]  # the guest has no disk
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests]
    assert " 7 passed" in run_in_guest(TESTED_IN_CI[0], command)
