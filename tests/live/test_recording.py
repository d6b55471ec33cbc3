"""Record now, name later."""

import contextlib
import json
import random
import re
import shutil
from pathlib import Path

import pytest

from dotnet_bpf.kernel.symbols import KernelSymbols
from dotnet_bpf.model import FrameKind, RawStack, Recording, Sample, Tier, Unit
from dotnet_bpf.process.live import Process
from dotnet_bpf.report.trace.reader import read_trace
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.space import LiveSpace
from dotnet_bpf.targets.target import Target
from harness import bundles, dotnet, programs, traces
from harness.programs import Tool, run, start_target
from harness.recordings import profile_and_trace


def stacks_all_over(target):
    """Stacks through random places in all the code that the process has."""
    generator = random.Random(1)
    spans = [(row.start, row.end) for row in target.space.mappings() if row.executable] * 8
    for tier in Tier:
        bodies = [body for body in target.jit.bodies() if body.tier is tier and body.size][:60]
        spans += [(body.address, body.address + body.size) for body in bodies]
    text = next(int(row[:16], 16) for row in Path("/proc/kallsyms").read_text().splitlines() if row.endswith(" _stext"))
    return {
        RawStack(
            target.pid,
            tuple(generator.randrange(*generator.choice(spans)) for _ in range(5)),
            (text + generator.randrange(1 << 22),),
        ): weight
        for weight in range(1, 400)
    }


@pytest.mark.parametrize("version", ["2.1", "6.0", "10.0", "single file"])
def test_named_after_the_exit_it_equals_the_live_profile(tmp_path, version):
    options, kernel_name = SymbolOptions(signatures=True), KernelSymbols().name
    if version == "single file":
        program = programs.Target([bundles.single_file("Busy.cs")])
    else:
        program = start_target("Busy.cs", version, COMPlus_PerfMapEnabled=str(int(version == "2.1")))
    with program, contextlib.closing(Process(program.pid)) as process:
        program.ask("split 10")
        with contextlib.closing(Target(process, options)) as target:
            target.wait_ready()
            target.sync()
            samples = [Sample("cpu-clock", *weighted) for weighted in stacks_all_over(target).items()]
            live, trace = profile_and_trace(samples, Recording("cpu-clock", Unit.SAMPLES), target, kernel_name, options)
            (tmp_path / "x.json").write_bytes(trace)
    kinds = {frame.kind for stack in live.stacks for frame in stack}
    assert kinds >= {FrameKind.JIT, FrameKind.READY_TO_RUN, FrameKind.NATIVE, FrameKind.KERNEL}
    run("dotnet-symbolize", tmp_path / "x.json")
    for name in ("x.json.BACKUP", "x.json"):
        with open(tmp_path / name, "rb") as file:
            assert read_trace(file, "x.json", SymbolOptions()).stacks == live.stacks


@pytest.mark.parametrize("version", ["6.0", "10.0"])
def test_readytorun_code_is_named_in_a_trace_with_no_file_offsets(tmp_path, version):
    with start_target("Busy.cs", version) as program, contextlib.closing(Process(program.pid)) as process:
        regions = traces.regions_of(Path(f"/proc/{program.pid}/maps").read_text().splitlines())
        with contextlib.closing(LiveSpace(process)) as space:
            images = [assembly for assembly in Assemblies(space).all() if assembly.code]
            starts = [image.base + image.function_starts()[0][0] for image in images if image.function_starts()[0]]
            bodies = [body for start in starts if (body := Assemblies(space).body_at(start))]
    frames = {body.address: {"name": f"pc:{body.address + 1:x}"} for body in bodies}
    events = [
        {"ph": "v", "pid": 7, "args": {"dumps": {"process_mmaps": {"vm_regions": regions}}}},
        {"ph": "M", "pid": 7, "name": "stackFrames", "args": {"stackFrames": frames}},
    ]
    run("dotnet-symbolize", trace := traces.write(tmp_path / "x.json", events))
    assert len(bodies) > 2
    assert traces.frame_names(trace.read_bytes()) == [body.method.qualified_name for body in bodies]


def test_the_commands_name_a_recording_from_another_machine(tmp_path):
    trace = tmp_path / "busy.trace.json"
    with start_target("Busy.cs") as target, Tool("dotnet-profile", "-F", 999, "--lines", "-o", trace, target.pid):
        target.ask("split 400")
        target.ask("tree 400")
    assert "Demo.Busy::" not in json.dumps(json.loads(trace.read_text())["stackFrames"])
    here = run("dotnet-profile", "--from", trace)
    assert re.search(r";Demo.Busy::Heavy[^;]*;Demo.Busy::Spin", here.stdout)
    assert any("System.Linq.Expressions" in frame for stack in here.folded for frame in stack)

    # There, the runtime's folder holds another build of one library, and nothing else.
    framework = dotnet.framework_folder("10.0")
    trace.write_text(trace.read_text().replace(str(framework), str(tmp_path)))
    shutil.copy(dotnet.framework_folder("8.0") / "System.Linq.Expressions.dll", tmp_path)
    assert "System.Linq.Expressions.dll is not the recorded build" in run("dotnet-symbolize", trace).stderr
    assert "warning" not in run("dotnet-symbolize", "--symbol-dir", framework, trace).stderr
    assert run("dotnet-profile", "--from", trace).folded == here.folded
    titles = {frame["name"] for frame in json.loads(trace.read_text())["stackFrames"].values()}
    assert any(title.startswith("Demo.Busy::Spin (") and "Busy.cs:" in title for title in titles)
    assert not any(title.startswith("pc:") for title in titles)
