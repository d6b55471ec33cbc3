"""The application's files say which assemblies are its own, whatever their names suggest."""

import re
import shutil

import pytest

from harness import dotnet
from harness.bundles import dependencies, publish_single_file
from harness.programs import Target, run

MAIN, PROJECT, PACKAGE = "Program::Main", "Azure.Compiler.Emitter::Emit", "Scripting.Engine::Run"


@pytest.fixture(scope="module")
def dlls():
    """The entry assembly, the project and the package."""
    built = []
    for symbol, name in (("PACKAGE", "Scripting"), ("PROJECT", "Azure.Compiler")):
        options = "-t:library", f"-d:{symbol}", *(f"-r:{dll}" for dll in built)
        built.insert(0, dotnet.compile_csharp("Layered.cs", *options, name=name))
    return [dotnet.compile_csharp("Layered.cs", *(f"-r:{dll}" for dll in built)), *built]


def start(folder, dlls, deps=b"", pdbs=()):
    for file in (*dlls, *(dll.with_suffix(".pdb") for dll in pdbs)):
        shutil.copy(file, folder)
    if deps:
        (folder / "Layered.deps.json").write_bytes(deps)
    return Target(dotnet.dotnet_command(folder / "Layered.dll"))


def blamed(*arguments):
    return run("dotnet-profile", "--json", *arguments).reports[0]["application"][0]["method"]


def test_the_list_of_dependencies_decides_and_a_saved_profile_keeps_the_answer(dlls, tmp_path):
    saved = tmp_path / "x.pb.gz", tmp_path / "x.trace.json"
    deps = dependencies(project=["Layered", "Azure.Compiler"], package=["Scripting"])
    with start(tmp_path, dlls, deps, pdbs=dlls) as target:
        run("dotnet-profile", "-o", saved[0], "-o", saved[1], target.pid, 0.2)
        assert blamed("--library", "azure.*", target.pid, 0.2) == MAIN
    for name in ("Layered.deps.json", *(f"{dll.stem}.pdb" for dll in dlls)):
        (tmp_path / name).unlink()
    assert [blamed("--from", file) for file in saved] == [PROJECT] * 2
    assert blamed("--from", saved[0], "--app", "Scripting") == PACKAGE


def test_without_that_list_the_pdbs_decide(dlls, tmp_path):
    with start(tmp_path, dlls, pdbs=dlls[:2]) as target:
        (tmp_path / "Layered.deps.json").write_text("{")  # the host has started, and reads it no more
        result = run("dotnet-profile", "--json", target.pid, 0.2)
    assert result.reports[0]["application"][0]["method"] == PROJECT
    assert "cannot tell the application's code by" in result.stderr and "--app" in result.stderr


def test_the_list_is_found_in_a_bundle(dlls, tmp_path):
    with Target([publish_single_file(tmp_path, dlls[:2], dlls[2:])]) as target:
        (report,) = run("dotnet-profile", "--json", target.pid, 0.2).reports
    assert report["application"][0]["method"] == PROJECT
    assert report["assemblies"] == {"Azure.Compiler": "application", "Layered": "application", "Scripting": "library"}


def test_a_heaps_graph_tells_its_types_in_the_same_way(dlls, tmp_path):
    saved, picture = tmp_path / "x.heap", tmp_path / "x.svg"

    def own_types(*arguments):
        """Those that are drawn in the application's colour, which alone has more red than blue."""
        run("dotnet-heapshot", "-o", picture, *arguments)
        boxes = re.findall(r'<title>((?:Azure|Scripting)[\w.]+).*?fill="#(..)..(..)"', picture.read_text(), re.DOTALL)
        assert len(boxes) == 2
        return [name for name, red, blue in boxes if red > blue]

    with start(tmp_path, dlls, dependencies(project=["Layered", "Azure.Compiler"], package=["Scripting"])) as target:
        assert own_types("-o", saved, target.pid) == ["Azure.Compiler.Emitter"]
    assert own_types("--app", "Scripting", saved) == ["Azure.Compiler.Emitter", "Scripting.Engine"]
