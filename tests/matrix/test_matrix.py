"""The known answers from a wheel: with each release's Python and C library, and under each kernel."""

import functools
import shlex
import subprocess
import sys

import pytest

from harness import dotnet, userlands, verifier
from harness.guest import KERNELS, TESTED_IN_CI, run_in_guest
from harness.programs import installed
from harness.userlands import PYTHON, USERLANDS, inside

pytestmark = pytest.mark.timeout(3600)

HERE = "this machine's kernel"
ANSWERS = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout=900", "tests/live/test_known_answers.py"]
ANSWERS += ["tests/live/test_endings.py::test_each_hook_works_on_any_kernel"]


@pytest.fixture(scope="module")
def install_in(tmp_path_factory):
    """Also builds the targets outside the guests, where that is quick."""
    subprocess.run([sys.executable, *ANSWERS], capture_output=True)
    wheel = dotnet.build_wheel(tmp_path_factory.mktemp("wheel"))
    return functools.cache(lambda suite: userlands.install_wheel(suite, wheel))


def run(kernel, suite, *options):
    both = f"{shlex.join([PYTHON, '-m', 'harness.verifier', *options])} && {shlex.join([PYTHON, *ANSWERS])}"
    command = inside(suite, "PYTHONPATH=tests", "CI=true", "sh", "-c", both)
    if kernel != HERE:
        return run_in_guest(kernel, command, timeout=1800)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# The programs are shipped, so a userland changes nothing that a kernel sees. Its own bcc must still build them.
CELLS = [(suite, HERE) for suite in USERLANDS] + [(KERNELS[kernel], kernel) for kernel in TESTED_IN_CI]


@pytest.mark.parametrize(("suite", "kernel"), [pytest.param(*it, marks=pytest.mark.xdist_group(it[0])) for it in CELLS])
def test_programs_load_and_answers_are_right(suite, kernel, install_in):
    install_in(suite)
    output = run(kernel, suite, *["--compile"] * (kernel == HERE))
    print(f"{verifier.assert_within_budget(output)}: {output.splitlines()[-1]}")


def test_an_older_kernel_is_told_what_it_lacks():
    refusal = f"! {installed('dotnet-profile')} --all 1"
    (message,) = run_in_guest("5.10", ["sh", "-c", refusal]).splitlines()
    assert "the helper bpf_get_attach_cookie, the helper bpf_task_pt_regs" in message


def test_asking_an_older_kernel_about_allocation_raises_no_warning():
    ask = "from dotnet_bpf.kernel.bpf import features; print(features.allocates_in_tracing())"
    assert run_in_guest("5.10", [sys.executable, "-c", ask]).split() == ["False"]
