"""The outputs of a live dotnet-profile."""

import re

import pytest

from harness import dotnet, programs, viewers
from harness.pyroscope import Ingest


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_the_table_shows_source_names_and_where_a_method_resumed(version):
    with (
        programs.start_target("Resume.cs", version, DOTNET_TieredCompilation="0") as target,
        programs.Tool("dotnet-profile", "-U", "--format", "table", target.pid) as tool,
    ):
        target.ask("1000")
    top_stack = re.search(r"Top stack 1.*?\n(.*?)\n\n", tool.result.stdout, re.DOTALL)[1]
    assert [row.strip() for row in top_stack.splitlines()] == [
        "Demo.Resume::Serve.Spin",
        "Demo.Resume::Serve.lambda#1",
        "Demo.Resume::Repeat",
        "Demo.Resume::Serve",
        "[continuation]",
        "Demo.Resume::Fetch",
        "[continuation]",
        "[thread pool]",
    ]


def test_each_interval_is_a_file_and_a_push_even_while_the_server_stalls(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with programs.start_target("Busy.cs") as target, Ingest() as server:
        server.answering.clear()
        options = ["-i", "0.5", "-o", tmp_path / "cpu-%t.pb.gz", "--push", server.url]
        with programs.Tool("dotnet-profile", *options, target.pid) as tool:
            while len(list(tmp_path.glob("cpu-*"))) < 3:
                target.ask("split 300")
            server.answering.set()
    files = sorted(tmp_path.glob("cpu-*"))
    assert f"Pushed {len(server.stored)} of {len(server.stored)}" in tool.result.stderr
    pushed = [tmp_path / f"pushed-{number}" for number in range(len(server.stored))]
    for path, stored in zip(pushed, server.stored, strict=True):
        path.write_bytes(stored.body)
    folded = programs.run("dotnet-profile", "--from", *files)
    assert folded.weight("Demo.Busy::Heavy") > 0
    assert viewers.pprof_stacks(*files) == viewers.pprof_stacks(*pushed) == folded.folded
