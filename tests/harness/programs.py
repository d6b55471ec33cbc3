"""Running programs under test: a target that takes orders on its standard input, and our installed commands."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from dotnet_bpf.process.capabilities import Capability
from harness import dotnet

# It may still read files, so that the checkout can be anywhere.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
NOBODYS_CACHE = dotnet.BUILD / "cache-of-nobody"


def as_nobody_with(*capabilities):
    """A prefix for a command. Its cache stays between runs, as that of root does."""
    NOBODYS_CACHE.mkdir(parents=True, exist_ok=True)
    os.chown(NOBODYS_CACHE, 65534, 65534)
    numbers = (Capability[name.upper()].value for name in capabilities)  # an old setpriv lacks the newer names
    held = ",".join(["+dac_read_search", *(f"+cap_{number}" for number in numbers)])
    return [*AS_NOBODY[:4], f"--inh-caps={held}", f"--ambient-caps={held}", "env", f"XDG_CACHE_HOME={NOBODYS_CACHE}"]


def installed(command):
    """The path of one of our commands. An absolute path, of another install, stays as it is."""
    return str(Path(sys.executable).parent / command)


class Target:
    """A program that prints `ready`, and then answers each line on its standard input with one line."""

    def __init__(self, command, env=None, **options):
        self.popen = subprocess.Popen(
            command,
            env=dotnet.environment() if env is None else env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
            **options,
        )
        self.pid = self.popen.pid
        assert self.read() == "ready"

    def send(self, order):
        self.popen.stdin.write(f"{order}\n")
        self.popen.stdin.flush()

    def read(self):
        line = self.popen.stdout.readline()
        assert line, f"the target ended with status {self.popen.wait()}"
        return line.strip()

    def ask(self, order):
        self.send(order)
        return self.read()

    @property
    def alive(self):
        return self.popen.poll() is None

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(OSError), self.popen:
            pass
        # A killed runtime leaves its socket, pipes and maps behind.
        for pattern in ("dotnet-diagnostic-{}-*", "clr-debug-pipe-{}-*", "perf*-{}.map", "jit-{}.dump"):
            for path in Path("/tmp").glob(pattern.format(self.pid)):
                path.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def start_target(source, version="10.0", *arguments, web=False, **variables):
    """Builds and starts a program of tests/targets. Keyword arguments are environment variables."""
    command = dotnet.dotnet_command(dotnet.compile_csharp(source, web=web), version, *arguments, web=web)
    return Target(command, dotnet.environment(**variables))


def pitfalls(version="10.0", prefix=(), **variables):
    """Starts tests/targets/Pitfalls.cs."""
    command = dotnet.dotnet_command(dotnet.compile_csharp("Pitfalls.cs", framework="6.0"), version)
    return Target([*prefix, *command], dotnet.environment(**variables))


class Result(subprocess.CompletedProcess):
    @property
    def folded(self):
        """Weights by stack, root first."""
        rows = (line.rpartition(" ") for line in self.stdout.splitlines())
        return {tuple(stack.split(";")): int(weight) for stack, _, weight in rows}

    @property
    def reports(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    def weight(self, *frames):
        """The weight of the stacks that hold these frames in a row, caller first."""
        run = ";".join(("", *frames, ""))
        return sum(weight for stack, weight in self.folded.items() if run in ";".join(("", *stack, "")))


def run(command, *arguments, status=0, prefix=(), **options):
    """Runs an installed command to its end."""
    argv = [*prefix, installed(command), *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, encoding="utf-8", **options)
    return _checked(Result(argv, done.returncode, done.stdout, done.stderr), status)


def _checked(result, status):
    result.stderr = re.sub(r"(?m)^Waiting for .*\n", "", result.stderr)  # which any start says on a slow machine
    assert "Traceback" not in result.stderr, result.stderr
    assert status is None or result.returncode == status, result.stderr
    return result


class Tool:
    """An installed command, running and armed. Leaving the `with` block presses Ctrl-C and sets `result`."""

    def __init__(self, command, *arguments, prefix=(), **options):
        self.argv = [*prefix, installed(command), *map(str, arguments)]
        self.result = None
        self._output = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self.popen = subprocess.Popen(
            self.argv, stdout=self._output, stderr=subprocess.PIPE, encoding="utf-8", **options
        )
        self.messages = []
        for line in self.popen.stderr:
            self.messages.append(line)
            if line.startswith(("Sampling", "Tracing")):
                break
        else:
            raise AssertionError(f"status {self.popen.wait()} before it was armed:\n{''.join(self.messages)}")
        self._reader = threading.Thread(target=self.messages.extend, args=(self.popen.stderr,), daemon=True)
        self._reader.start()

    def wait(self, status=0):
        self.popen.wait()
        self._reader.join()
        self.popen.stderr.close()
        with self._output:
            self._output.seek(0)
            self.result = Result(self.argv, self.popen.returncode, self._output.read(), "".join(self.messages))
        return _checked(self.result, status)

    def stop(self, signal_number=signal.SIGINT, status=0):
        self.popen.send_signal(signal_number)
        return self.wait(status)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.result is None and failure:
            self.stop(signal.SIGKILL, status=None)
        elif self.result is None:
            self.stop()
