"""dotnet-mapgen, and the tools that read what it writes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dotnet_bpf.formats.ecma335.metadata import Metadata
from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.formats.perfmap import PerfMapReader
from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.process.live import Process
from dotnet_bpf.symbols.mapgen.generation import Outcomes
from dotnet_bpf.symbols.mapgen.merge import MIN_GAP_BYTES, Merged, place
from harness import dotnet
from harness.containers import Container
from harness.programs import Tool, run, start_target
from harness.rundown import rundown

DAYS = "System.DateTime::DaysInMonth"
STEADY = {"DOTNET_TieredCompilation": "0"}


def perf_map(target):
    return Path(f"/tmp/perf-{target.pid}.map")


def lines_of(path):
    return set(path.read_text(errors="replace").splitlines()) - {""}


def bodies_in(path):
    reader = PerfMapReader()
    bodies = {(body.address, body.size, body.method.qualified_name) for body in reader.feed(path.read_bytes())}
    assert reader.damaged == 0
    return bodies


def address_of(path, name):
    return next(int(line.split()[0], 16) for line in lines_of(path) if f" {name}(" in line)


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_the_merged_map_has_every_method_of_the_rundown(version, tmp_path):
    with start_target("Busy.cs", version) as target:
        target.ask("unicode 1")
        listed = {(body.address, body.size, body.method.qualified_name) for body in rundown(target.pid)}
        generated = run("dotnet-mapgen", "generate", "--map-dir", tmp_path / "maps", target.pid)
        maps = sorted(map(str, (tmp_path / "maps").iterdir()))
        assert sorted(generated.stdout.splitlines()) == maps
        merged = run("dotnet-mapgen", "merge", target.pid, "--map-dir", tmp_path / "maps")
        assert all(f"{len(maps)} succeeded, 0 failed" in result.stderr for result in (generated, merged))
        assert "Demo.Busy::Größe計算" in {name for _, _, name in listed}
        assert listed - bodies_in(perf_map(target)) == set()
        first = lines_of(perf_map(target))
        run("dotnet-mapgen", "merge", target.pid, "-o", tmp_path / "second", "--map-dir", tmp_path)
        assert lines_of(tmp_path / "second") == first


def test_a_runtime_that_writes_the_map_loses_no_line_and_neither_do_we():
    with start_target("Precompiled.cs", "8.0", DOTNET_PerfMapEnabled="3", **STEADY) as target:
        path = perf_map(target)
        theirs = lines_of(path)
        run("dotnet-mapgen", "merge", target.pid)
        first, size = lines_of(path), path.stat().st_size
        assert theirs < first and address_of(path, DAYS)
        run("dotnet-mapgen", "merge", target.pid)
        assert (lines_of(path), path.stat().st_size) == (first, size)
        target.ask("compile 1009")
        assert first < lines_of(path)
        assert sum("::Made" in name for _, _, name in bodies_in(path)) == 1009


def test_a_renamed_method_is_profiled_and_probed_under_its_new_name(tmp_path):
    with start_target("Precompiled.cs", **STEADY) as target:
        run("dotnet-mapgen", "generate", "-o", tmp_path, "-p", target.pid)
        (core,) = tmp_path.glob("System.Private.CoreLib.ni.{*}.map")
        core.write_text(core.read_text().replace(f"{DAYS}(", "My.Calendar::Length("))
        with Tool("dotnet-profile", "--map-dir", tmp_path, "-F", 999, target.pid) as profile:
            target.ask("spin 500")
        assert profile.result.weight("Demo.Precompiled::Call", "My.Calendar::Length") > 0 == profile.result.weight(DAYS)
        with Tool("dotnet-trace-probe", "--map-dir", tmp_path, "--json", target.pid, "Calendar.Length") as probe:
            target.ask("call 1009")
        (method,) = probe.result.reports[0]["methods"]
        assert (method["name"], method["calls"]) == ("My.Calendar::Length", 1009)


@pytest.mark.parametrize("write_xor_execute", ["0", "1"])
@pytest.mark.checkered
def test_what_perf_and_bcc_make_of_the_merged_map(write_xor_execute, tmp_path):
    with start_target("Precompiled.cs", "8.0", DOTNET_EnableWriteXorExecute=write_xor_execute, **STEADY) as target:
        target.ask("spin 1")
        run("dotnet-mapgen", "merge", target.pid)
        for name in ("Demo.Precompiled::Call", DAYS):
            script = f"import bcc; print(bcc.BPF.sym({address_of(perf_map(target), name) + 1}, {target.pid}))"
            assert name in subprocess.check_output(["/usr/bin/python3", "-c", script], text=True)
        if write_xor_execute == "0":
            target.send("spin 60000")
            data = ["-o", tmp_path / "perf.data"]
            subprocess.run(["perf", "record", "-qgN", *data, "-p", str(target.pid), "--", "sleep", "0.5"], check=True)
            assert "Demo.Precompiled::Spin" in subprocess.check_output(["perf", "script", "-i", data[1]], text=True)


def test_planted_links_and_files_are_neither_followed_nor_trusted(tmp_path):
    victim, shared = tmp_path / "victim", tmp_path / "shared"
    victim.write_text("15000 9 Secret::Line()\n")
    with start_target("Busy.cs", "6.0") as target:
        run("dotnet-mapgen", "generate", "--map-dir", shared, target.pid)
        shared.chmod(0o1777)
        console, core = (next(shared.glob(f"System.{name}.ni.*")) for name in ("Console", "Private.CoreLib"))
        console.unlink()
        for link in (console, perf_map(target)):
            link.symlink_to(victim)
        os.chown(core, 12345, 12345)
        merged = run("dotnet-mapgen", "merge", "--map-dir", shared, target.pid)
        assert f"failed: {console}: it is a symbolic link" in merged.stderr
        assert f"failed: {core}: it is another user's" in merged.stderr
        assert not perf_map(target).is_symlink() and address_of(perf_map(target), "System.Console::ReadLine")
        run("dotnet-mapgen", "generate", "--map-dir", shared, target.pid)
    assert victim.read_text() == "15000 9 Secret::Line()\n" and not console.is_symlink()


@pytest.mark.parametrize("writable", ["tmp", ""], ids=["writable", "read-only"])
def test_a_container_gets_the_map_in_its_own_tmp_if_it_can_be_written(writable, tmp_path):
    with Container(tmp_path, "Busy.cs", writable=writable) as container:
        pid = container.inner_pid
        path = Path(f"/proc/{pid}/root/tmp/perf-1.map" if writable else f"/tmp/perf-{pid}.map")
        try:
            assert f"Wrote {path}:" in run("dotnet-mapgen", "merge", pid).stderr
            assert address_of(path, "Demo.Busy::Main")
        finally:
            path.unlink(missing_ok=True)


def test_perfinfo_tells_of_more_assemblies_and_failures_have_reasons(tmp_path):
    with start_target("Busy.cs", "2.1", COMPlus_PerfMapEnabled="1") as target:
        linq = shutil.copy(dotnet.framework_folder("2.1") / "System.Linq.dll", tmp_path)
        mvid = Metadata(PE(Path(linq).read_bytes()).metadata_source()).mvid
        with open(f"/tmp/perfinfo-{target.pid}.map", "a") as perfinfo:
            perfinfo.write(f"ImageLoad;{linq};{{{mvid}}};\nImageLoad;/gone.dll;{{{mvid[::-1]}}};\n")
        result = run("dotnet-mapgen", "generate", "-o", tmp_path, target.pid)
    assert "System.Linq.Enumerable::Sum(" in (tmp_path / f"System.Linq.ni.{{{mvid}}}.map").read_text()
    assert "failed: /gone.dll: it is no longer there" in result.stderr
    assert "CoreLib.dll: its code is in a composite image or in the NGen format" in result.stderr
    assert ", 2 failed" in result.stderr


def test_errors(tmp_path):
    assert "name one process" in run("dotnet-mapgen", "merge", status=2).stderr
    assert "is not a folder" in run("dotnet-mapgen", "merge", 1, "--map-dir", tmp_path / "none", status=2).stderr
    with start_target("Busy.cs") as target:
        assert "cannot write" in run("dotnet-mapgen", "merge", target.pid, "-o", tmp_path / "a/b", status=1).stderr
        assert "not a folder" in run("dotnet-mapgen", "generate", target.pid, "-o", __file__, status=1).stderr


def test_a_writer_that_outgrows_the_gap_gets_a_new_one():
    ours = Merged(
        [Body(0x1000 + 16 * n, 16, Method("a", "T", f"M{n}"), Tier.READY_TO_RUN) for n in range(1009)], [], Outcomes()
    )
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    theirs = [f"{0x7F0000000000 + 16 * n:x} 10 void [a] T::{'x' * 1000}()\n" for n in range(MIN_GAP_BYTES // 1020)]
    try:
        with open(path, "w") as runtime, Process(os.getpid()) as process:
            place(process, ours)
            runtime.writelines(theirs)
            runtime.flush()
            assert runtime.tell() > MIN_GAP_BYTES
            place(process, ours)
            runtime.writelines(later := [f"{0x7E0000000000 + n:x} 1 void [a] T::Later()\n" for n in range(9999)])
        assert {line.strip() for line in (*theirs, *later, *ours.lines())} <= lines_of(path)
    finally:
        path.unlink()
