"""Source lines from portable PDBs."""

import shutil

import pytest

from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.managed.lines import ManagedLines
from dotnet_bpf.symbols.pattern.matching import MethodPattern, find_methods
from harness import dotnet
from harness.bundles import single_file
from harness.damage import damaged_copies
from harness.programs import Target, Tool, start_target
from harness.spaces import FileSpace

SOURCE = dotnet.TARGETS / "Lines.cs"


def line_of(comment):
    return next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if text.endswith(comment))


def look_up(dll, name, offsets=(0,), **changes):
    with FileSpace() as space:
        space.load(dll)
        assemblies = Assemblies(space)
        (match,) = find_methods([MethodPattern(name)], assemblies, [])
        lines = ManagedLines(space, assemblies)
        return [lines.line(match.method._replace(**changes), offset) for offset in offsets], space.warnings


@pytest.mark.parametrize("kind", ["8.0", "10.0", "single file"])
def test_a_hot_loop_is_on_its_own_line(kind):
    target = Target([single_file("Lines.cs")]) if kind == "single file" else start_target("Lines.cs", kind)
    with target, Tool("dotnet-profile", "--lines", "-U", "-F", 499, target.pid) as tool:
        target.ask("plain")
        target.ask("async")
    for method, comment in (("::Plain ", "hot in Plain"), ("<Awaiting>", "hot in Awaiting")):
        leaves = [(stack[-1], weight) for stack, weight in tool.result.folded.items() if method in stack[-1]]
        on_the_line = sum(weight for leaf, weight in leaves if leaf.endswith(f"(Lines.cs:{line_of(comment)})"))
        assert on_the_line > max(10, 0.9 * sum(weight for _, weight in leaves))


@pytest.mark.parametrize("options", [(), ("-debug:embedded",)])
def test_several_documents_and_hidden_code(options):
    places, warnings = look_up(dotnet.compile_csharp("Lines.cs", *options), "Lines.Elsewhere", range(52))
    other = str(SOURCE.with_name("Other.cs"))
    assert list(dict.fromkeys(places))[:3] == [(str(SOURCE), line_of("first of Elsewhere")), (other, 70000), (other, 5)]
    assert warnings == []


def test_a_method_with_no_token_is_found_by_name():
    places, _ = look_up(dotnet.compile_csharp("Lines.cs"), "Lines.Plain", token=0)
    assert places == [(str(SOURCE), line_of("first of Plain"))]


def test_a_missing_stale_or_foreign_pdb_gives_no_lines(tmp_path):
    dll, pdb = shutil.copy(dotnet.compile_csharp("Lines.cs"), tmp_path), tmp_path / "Lines.pdb"
    assert look_up(dll, "Lines.Plain") == ([None], [])
    other_build = dotnet.compile_csharp("Busy.cs").with_suffix(".pdb").read_bytes()
    for content, fault in ((other_build, "is stale"), (b"Microsoft C/C++ MSF 7.00", "is not a portable PDB")):
        pdb.write_bytes(content)
        places, (warning,) = look_up(dll, "Lines.Plain", (0, 1))
        assert places == [None, None] and f"{pdb} {fault}" in warning


def test_a_damaged_pdb_gives_a_warning_or_lines(tmp_path):
    built = dotnet.compile_csharp("Lines.cs")
    dll, warned = shutil.copy(built, tmp_path), 0
    for copy in damaged_copies(built.with_suffix(".pdb").read_bytes(), 300):
        (tmp_path / "Lines.pdb").write_bytes(copy)
        _, warnings = look_up(dll, "Lines.Elsewhere", (0, 20, 40))
        assert len(warnings) <= 1
        warned += len(warnings)
    assert warned > 50
