"""A fleet's machine that pushes, and a build that runs its tests under the profiler."""

import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from harness import programs, viewers
from harness.namespaces import in_own_pid_namespace
from harness.pyroscope import Ingest

POD = "1b4e28ba-2fa1-41d2-883f-0016d3cca427"


@in_own_pid_namespace
def test_each_process_has_its_own_series_even_if_it_has_ended():
    os.environ["no_proxy"] = "*"
    with (
        tempfile.TemporaryDirectory() as folder,
        programs.start_target("Busy.cs", "8.0") as busy,
        programs.start_target("Eventful.cs") as eventful,
        Ingest() as server,
    ):
        # Only this test's own /proc shows it.
        Path(folder, "cgroup").write_text(f"0::/kubepods/pod{POD}/{'ab' * 32}\n")
        subprocess.run(["mount", "--bind", Path(folder, "cgroup"), f"/proc/{busy.pid}/cgroup"], check=True)
        with programs.Tool("dotnet-profile", "--all", "-e", "cpu-clock,exception", "--push", server.url):
            eventful.ask("throw 25")
            busy.ask("burn 500")
            busy.send("exit 0")
            busy.popen.wait()
        stored = {(each.labels["service_name"], each.labels["event"]): each for each in server.stored}
        totals = Counter()
        for key, each in stored.items():
            Path(folder, "body").write_bytes(each.body)
            for stack, weight in viewers.pprof_stacks(Path(folder, "body")).items():
                assert not stack[0].startswith(key[0] + "/")
                totals.update({(*key, name): weight for name in stack})
    labels = stored["Busy", "cpu-clock"].labels
    assert (labels["pid"], labels["container"], labels["pod"]) == (str(busy.pid), "ab" * 6, POD)
    assert labels["runtime"].startswith(".NET 8.0.") and "pod" not in stored["Eventful", "exception"].labels
    assert totals["Eventful", "exception", "Demo.Refusal"] == 25
    assert totals["Busy", "cpu-clock", "Demo.Busy::Burn"] > 25


@pytest.mark.parametrize(
    ("options", "script", "status"),
    [
        ("", "exit 7", 0),
        ("--exit-status", 'test -z "$DOTNET_BPF_PUSH_TOKEN" && exit 7', 7),
        ("--exit-status", "kill -TERM $$", 143),
        ("--exit-status -D 0.1", "sleep 2; exit 5", 5),
    ],
)
def test_exit_status_is_the_commands(options, script, status):
    environment = {**os.environ, "DOTNET_BPF_PUSH_TOKEN": "secret"}
    programs.run("dotnet-profile", *options.split(), "--", "sh", "-c", script, status=status, env=environment)
