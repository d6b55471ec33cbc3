"""`--all` must see only our own processes, so whatever uses it runs in a PID namespace."""

import contextlib
import functools
import inspect
import os
import subprocess
import sys

from harness import dotnet
from harness.programs import start_target

UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def in_own_pid_namespace(test):
    """Runs a test that takes no arguments in a new interpreter, which is the namespace's first process."""

    @functools.wraps(test)
    def outside():
        call = f"import runpy; runpy.run_path({inspect.getfile(test)!r})[{test.__name__!r}].__wrapped__()"
        environment = {**os.environ, "PYTHONPATH": str(dotnet.ROOT / "tests")}
        done = subprocess.run([*UNSHARE, sys.executable, "-c", call], env=environment, capture_output=True, text=True)
        print(done.stdout)
        assert done.returncode == 0, done.stderr

    return outside


@contextlib.contextmanager
def idle_processes(count, version="10.0"):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(start_target("Busy.cs", version)) for _ in range(count)]


def run_job(*orders):
    command = dotnet.dotnet_command(dotnet.compile_csharp("Busy.cs"), "10.0", *orders)
    subprocess.run(command, env=dotnet.environment(), check=True)
