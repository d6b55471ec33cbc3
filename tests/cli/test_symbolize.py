"""How dotnet-symbolize treats files. tests/report/test_trace_symbolize.py has what it makes of their content."""

import gzip
import json
import os
import re
import resource
import signal
import subprocess
import sys

import pytest

from harness import elves, traces
from harness.programs import run


@pytest.fixture
def program(tmp_path):
    return traces.Run(tmp_path)


@pytest.fixture
def trace(tmp_path, program):
    return traces.write(tmp_path / "trace.json", program.events())


def backup_of(path):
    return path.with_name(f"{path.name}.BACKUP")


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("linking", ["-pie", "-no-pie", "-static"])
def test_names_and_lines_are_those_of_addr2line(tmp_path, linking, gzipped):
    program = traces.Run(tmp_path, linking)
    base = int(program.own_regions[0]["sa"], 16) if linking == "-pie" else 0
    expected = [elves.addr2line(program.path, address - base - 1) for address in program.addresses]
    assert [function for function, _, _ in expected] == traces.CHAIN
    path = traces.write(tmp_path / "no-telling-suffix", program.events())
    if gzipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    original = path.read_bytes()
    result = run("dotnet-symbolize", "--lines", path)
    content = gzip.decompress(path.read_bytes()) if gzipped else path.read_bytes()
    assert traces.frame_names(content) == ["{} ({}:{})".format(*place) for place in expected]
    assert re.search(rf"^ +4 +0  {program.path}", result.stdout, re.MULTILINE)
    assert backup_of(path).read_bytes() == original


def test_no_backup_leaves_no_other_file(tmp_path, trace):
    run("dotnet-symbolize", "--no-backup", trace)
    assert traces.frame_names(trace.read_bytes()) == traces.CHAIN
    assert sorted(os.listdir(tmp_path)) == ["program", "trace.json"]


def test_a_second_run_adds_names_and_keeps_the_first_backup(tmp_path, program, trace):
    original = trace.read_bytes()
    elves.output_of("strip", program.path)
    assert re.search(r"^ +0 +4  .*no symbols", run("dotnet-symbolize", trace).stdout, re.MULTILINE)
    starts = [elves.nm(program.original)[name][0] for name in traces.CHAIN]
    assert traces.frame_names(trace.read_bytes()) == [f"program+{start:#x}" for start in starts]
    (tmp_path / "symbols").mkdir()
    elves.output_of("objcopy", "--only-keep-debug", program.original, tmp_path / "symbols" / "program.debug")
    run("dotnet-symbolize", trace, "--symbol-dir", tmp_path / "symbols")
    assert traces.frame_names(trace.read_bytes()) == traces.CHAIN
    assert backup_of(trace).read_bytes() == original


def test_with_nothing_to_name_nothing_is_written(program, trace):
    program.path.unlink()
    before = trace.stat()
    assert f"{program.path} is not found, which leaves 4 addresses" in run("dotnet-symbolize", trace).stderr
    assert (trace.stat().st_ino, trace.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert not backup_of(trace).exists()


def test_missing_maps_are_explained(tmp_path, program):
    trace = traces.write(tmp_path / "trace.json", [program.frames_event()])
    assert "no memory maps for process 7" in run("dotnet-symbolize", trace).stderr


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path, trace):
    trace.chmod(0o600)
    (link := tmp_path / "link.json").symlink_to(trace)
    run("dotnet-symbolize", link)
    assert link.is_symlink()
    assert traces.frame_names(trace.read_bytes()) == traces.CHAIN
    assert trace.stat().st_mode & 0o777 == backup_of(link).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("options", [[], ["--no-backup"]])
def test_a_failed_write_leaves_the_original_whole(tmp_path, trace, options):
    original = trace.read_bytes()
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))}
    assert "cannot write" in run("dotnet-symbolize", *options, trace, status=1, **limit).stderr
    assert trace.read_bytes() == original
    assert sorted(os.listdir(tmp_path)) == ["program", "trace.json"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("rename", [1, 2])
def test_a_signal_just_before_either_rename_leaves_the_original_whole(trace, signal_number, rename):
    script = f"""if True:
        import itertools, signal, sys
        from dotnet_bpf.cli.symbolize import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        renames = itertools.count(1)
        def watch(event, _):
            if event == "os.rename" and next(renames) == {rename}:
                signal.raise_signal({int(signal_number)})
        sys.addaudithook(watch)
        sys.exit(main())"""
    original = trace.read_bytes()
    assert subprocess.run([sys.executable, "-B", "-c", script, trace]).returncode in (130, -signal.SIGKILL)
    assert trace.read_bytes() == original
    run("dotnet-symbolize", trace)
    assert (traces.frame_names(trace.read_bytes()), backup_of(trace).read_bytes()) == (traces.CHAIN, original)


def test_bad_files_are_explained_and_do_not_stop_the_others(tmp_path, trace):
    bad = {
        b"": "not JSON",
        trace.read_bytes()[:-9]: "cut short",
        gzip.compress(trace.read_bytes())[:-20]: "gzip data is cut short",
        json.dumps({"name": "package"}).encode(): "traceEvents",
        b"[" * 200_000: "nested too deeply",
    }
    paths = [tmp_path / f"bad{number}.json" for number in range(len(bad))]
    for path, content in zip(paths, bad, strict=True):
        path.write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    messages = run("dotnet-symbolize", *paths, tmp_path / "none", tmp_path / "pipe", trace, status=1).stderr
    for line, cause in zip(messages.splitlines(), [*bad.values(), "No such", "not a regular", "Wrote"], strict=True):
        assert cause in line
    assert [path.read_bytes() for path in paths] == list(bad)
    assert traces.frame_names(trace.read_bytes()) == traces.CHAIN
