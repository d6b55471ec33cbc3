"""--download-symbols, against a loopback server. .NET Core 3.1 ships with symbols, so a copy can be stripped."""

import shutil

from dotnet_bpf.formats.elf.file import Elf
from harness import dotnet, elves, programs
from harness.programs import Tool, run
from harness.symbol_server import symbol_server

COLLECTOR = "WKS::gc_heap::garbage_collect"


def test_a_stripped_runtime_gets_its_names_only_when_they_are_asked_for(tmp_path):
    root = shutil.copytree(
        dotnet.dotnet_root("3.1"), tmp_path / "dotnet", ignore=shutil.ignore_patterns("*AspNet*", "sdk")
    )
    (runtime,) = root.glob("shared/*/*/libcoreclr.so")
    elves.output_of("objcopy", "--only-keep-debug", runtime, tmp_path / "symbols")
    elves.output_of("strip", runtime)
    command = [root / "dotnet", *dotnet.dotnet_command(dotnet.compile_csharp("Chores.cs"), "3.1")[1:]]
    trace, build_id = tmp_path / "x.trace.json", Elf(runtime.read_bytes()).build_id
    with symbol_server(tmp_path) as server, programs.Target(command) as target:
        server.files[build_id] = (tmp_path / "symbols").read_bytes()
        options = {"env": server.environment}

        with Tool("dotnet-profile", "-U", "-o", trace, target.pid, **options):
            target.ask("collect 300")
        assert COLLECTOR not in run("dotnet-profile", "--from", trace, **options).stdout
        assert server.requests == []

        with Tool("dotnet-profile", "-U", "--download-symbols", "-F", 999, target.pid, **options) as tool:
            target.ask("collect 300")
        assert "Downloading the symbols of libcoreclr.so from 127.0.0.1" in tool.result.stderr
        assert "gc_heap::" in tool.result.stdout

        assert "Downloading" not in run("dotnet-symbolize", "--download-symbols", trace, **options).stderr
        assert server.requests.count(f"/store/{build_id}") == 1
    named = run("dotnet-profile", "--from", trace).folded
    collecting = [stack for stack in named if COLLECTOR in stack]
    assert collecting
    assert all("[GC]" in stack for stack in collecting)
