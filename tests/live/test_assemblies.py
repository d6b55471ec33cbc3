"""The readers of assemblies, against what the runtimes themselves say."""

import contextlib
import shutil
from pathlib import Path

import pytest

from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.formats.method_name import parse_name
from dotnet_bpf.formats.readytorun.image import ReadyToRun
from dotnet_bpf.model import Tier
from dotnet_bpf.process.live import Process
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.pattern.matching import MethodPattern, NoSuchMethod, find_methods
from dotnet_bpf.symbols.space import LiveSpace
from harness import dotnet
from harness.bundles import single_file
from harness.damage import damaged_copies
from harness.programs import Target, start_target
from harness.rundown import rundown
from harness.spaces import FileSpace
from harness.workloads import read_jitdump


@contextlib.contextmanager
def live_assemblies(target):
    with Process(target.pid) as process, contextlib.closing(LiveSpace(process)) as space:
        yield Assemblies(space)
        assert list(space.diagnostics) == []


def assert_agrees_with_the_rundown(target, at_least):
    listed = [body for body in rundown(target.pid) if body.tier is Tier.READY_TO_RUN]
    assert len(listed) > at_least
    with live_assemblies(target) as assemblies:
        for body in listed:
            ours = assemblies.body_at(body.address + body.size - 1)
            assert ours._replace(method=ours.method._replace(assembly="")) == body


@pytest.mark.parametrize("version", ["3.1", "6.0", "8.0", "9.0", "10.0"])
def test_every_precompiled_body_has_the_place_and_name_of_the_rundown(version):
    with start_target("Prepared.cs", version) as target:
        target.ask("System.Text.StringBuilder")
        target.ask("System.Linq.Enumerable, System.Linq")
        assert_agrees_with_the_rundown(target, 800)


def test_a_single_file_application():
    with Target([single_file("Precompiled.cs")]) as target:
        assert_agrees_with_the_rundown(target, 200)
        with live_assemblies(target) as assemblies:
            names = [assembly.name for assembly in assemblies.all()]
            assert {"Precompiled", "System.Private.CoreLib", "System.Console"} <= set(names)
            assert len(names) == len(set(names)) and "System.Linq" not in names


def test_a_compressed_bundle_still_tells_the_applications_methods():
    with Target([single_file("Precompiled.cs", compressed=True)]) as target, live_assemblies(target) as assemblies:
        (match,) = find_methods([MethodPattern("Precompiled.Spin")], assemblies, [])
        assert (match.method.signature, match.bodies) == ("Demo.Precompiled::Spin(int32)", [])
        assert assemblies.unlisted()


def test_the_perf_map_spelling_gives_the_same_methods_as_the_metadata():
    with start_target("Prepared.cs", "8.0", DOTNET_PerfMapEnabled="1") as target:
        target.ask("System.Threading.Thread")
        records = {address: parse_name(name) for address, _, name in read_jitdump(Path(f"/tmp/jit-{target.pid}.dump"))}
        tokens = {body.address: body.method.token for body in rundown(target.pid)}
        with live_assemblies(target) as assemblies:
            compared = set()
            for address, (method, tier) in records.items():
                if tier is Tier.READY_TO_RUN:
                    assert assemblies.body_at(address).method == method._replace(token=tokens[address])
                elif method.assembly == "Prepared":
                    defined = assemblies.named("Prepared").method(tokens[address])
                    assert defined._replace(type_arguments=method.type_arguments, token=0) == method
                    compared.add(method.name)
    assert {"Both", "Modified", "Pointers", "Generic", "MoveNext"} <= compared


def test_an_image_in_the_older_format_costs_only_its_own_names():
    with start_target("Busy.cs", "2.1") as target, live_assemblies(target) as assemblies:
        core = assemblies.named("System.Private.CoreLib")
        assert assemblies.body_at(core.code.start + 0x10000) is None
        assert [assembly.name for assembly in assemblies.all()].count(core.name) == 1
        assert "System.Console::ReadLine" in {
            b.method.qualified_name for b in assemblies.named("System.Console").bodies()
        }


def test_an_assembly_that_appears_later_is_seen_and_its_index_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with FileSpace() as space:
        assemblies = Assemblies(space)
        assert assemblies.named("System.Linq") is None
        base = space.load(dotnet.framework_folder("10.0") / "System.Linq.dll")
        body = next(assemblies.named("System.Linq").bodies())
        monkeypatch.delattr(ReadyToRun, "index")
        assert Assemblies(space).body_at(base + body.address) == body._replace(address=base + body.address)


def test_a_component_of_a_composite_has_methods_but_no_code(tmp_path):
    data = bytearray((dotnet.framework_folder("10.0") / "System.Console.dll").read_bytes())
    pe = PE(bytes(data))
    data[pe.file_offset(pe.native_header()) + 8] |= 0x20
    (tmp_path / "System.Console.dll").write_bytes(data)
    with FileSpace() as space:
        space.load(tmp_path / "System.Console.dll")
        (match,) = find_methods([MethodPattern("System.Console::ReadLine")], Assemblies(space), [])
        assert match.bodies == space.warnings == []


def structural_spans(data):
    pe = PE(data)
    image, metadata = ReadyToRun.of(pe), data.index(b"BSJB")
    sections = [(pe.native_header(), 200), *(image._sections[kind] for kind in (102, 103, 109))]
    spans = [range(pe.file_offset(rva), pe.file_offset(rva) + size) for rva, size in sections]
    return [*spans, range(600), range(metadata, metadata + 250), range(metadata, metadata + len(pe.metadata_source()))]


def test_a_damaged_dll_gives_at_most_one_warning_and_costs_no_other_names(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = dotnet.framework_folder("10.0") / "System.Threading.dll"
    data, warned = source.read_bytes(), 0
    sound = shutil.copy(dotnet.compile_csharp("Busy.cs"), tmp_path)
    for number, copy in enumerate(damaged_copies(data, 250, structural_spans(data))):
        path = tmp_path / f"{number}.dll"
        path.write_bytes(copy)
        with FileSpace() as space:
            base, _ = space.load(path, layout=data), space.load(sound)
            assemblies = Assemblies(space)
            assemblies.body_at(base + 0x18000)
            for assembly in assemblies.all():
                list(assembly.bodies())
                assembly.function_starts()
            with contextlib.suppress(NoSuchMethod):
                find_methods([MethodPattern("Barrier.*")], assemblies, [])
            assert len(find_methods([MethodPattern("Busy.Heavy")], assemblies, [])) == 1
            assert len(space.warnings) <= 1 and all(str(path) in warning for warning in space.warnings)
            warned += len(space.warnings)
        path.unlink()
    assert warned > 60
