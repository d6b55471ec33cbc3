"""METHOD against real assemblies."""

import pytest

from dotnet_bpf.formats.method_name import parse_name
from dotnet_bpf.formats.readytorun.crossgen_map import image_signature, map_name
from dotnet_bpf.model import Body, Tier
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.pattern.matching import MethodPattern, NoSuchMethod, find_methods
from harness import dotnet
from harness.spaces import FileSpace


@pytest.fixture(scope="module")
def space():
    with FileSpace() as space:
        for name in ("System.Private.CoreLib", "System.Console"):
            space.load(dotnet.framework_folder("10.0") / f"{name}.dll")
        space.load(dotnet.compile_csharp("Prepared.cs"))
        yield space


@pytest.fixture(scope="module")
def assemblies(space):
    return Assemblies(space)


def find(assemblies, *texts, jit=()):
    return find_methods([MethodPattern(text) for text in texts], assemblies, jit)


def jit_body(address, name):
    return Body(address, 16, *parse_name(name))


@pytest.mark.parametrize(
    ("text", "signatures"),
    [
        ("int32.parse(string)", ["System.Int32::Parse(string)"]),
        ("Version.Version(int, int)", ["System.Version::.ctor(int32,int32)"]),
        ("Version::ctor(string)", ["System.Version::.ctor(string)"]),
        ("System.Console.Title", ["System.Console::get_Title()", "System.Console::set_Title(string)"]),
        (
            "Prepared!Shapes<T>.GetEnumerator",
            [
                "Demo.Shapes`1::System.Collections.Generic.IEnumerable<System.Collections.Generic.KeyValuePair<T,System.Int32>>.GetEnumerator()",
                "Demo.Shapes`1::System.Collections.IEnumerable.GetEnumerator()",
            ],
        ),
        ("Shapes.Modified(in Guid id, out long[,] grid)", ["Demo.Shapes`1::Modified(System.Guid&,int64[,]&)"]),
    ],
)
def test_methods_as_a_c_sharp_programmer_knows_them(assemblies, text, signatures):
    pattern = MethodPattern(text)
    methods = [match.method for match in find_methods([pattern], assemblies, [])]
    assert [method.signature for method in methods] == signatures
    assert all(map(pattern.matches, methods))


def test_instantiations_and_tiers_gather_under_their_overload(assemblies):
    hot = jit_body(
        64, "instance void [System.Private.CoreLib] System.Collections.Generic.List`1[A.B]::Add(!0)[Optimized]"
    )
    (match,) = find(assemblies, "Generic.List.Add", "List<T>.Add(T)", jit=[hot])
    precompiled = [body for body in match.bodies if body != hot]
    assert len(precompiled) == len(match.bodies) - 1 > 1
    assert all(assemblies.body_at(body.address) == body for body in precompiled)
    (narrow,) = find(assemblies, "List<int>.Add", jit=[hot])
    assert [body.method.type_arguments for body in narrow.bodies] == ["[System.Int32]"]


def test_code_that_no_assembly_defines_and_monos_spelling(assemblies):
    dynamic = jit_body(64, "void [Anonymous] dynamicClass::Made()[Optimized]")
    mono = jit_body(
        128, "Demo.Shapes`1/Inner`1<string, int>:Both (string,int,System.Collections.Generic.List`1/Enumerator<int>)"
    )
    made, both, unused = find(assemblies, "dynamicClass::Made", "Inner.Both", "Prepared.Main", jit=[dynamic, mono])
    assert (made.assembly, made.bodies) == (None, [dynamic])
    assert (both.assembly.name, both.bodies) == ("Prepared", [mono])
    assert unused.bodies == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Consol.WritLine", "the nearest names are:\n  System.Console::WriteLine\n"),
        ("Prepared", "Demo.Prepared::Prepare\n"),
        ("readline", "several methods in another letter case; name one:\n  System.Console::ReadLine\n"),
        ("Console.Beep(string)", "these have that name:\n  System.Console!System.Console::Beep()\n"),
        ("Wrong!Prepared.Main", "these have that name:\n  Prepared!Demo.Prepared::Main()"),
        ("Zzqqxx.Jjkkww", "none of the loaded assemblies has a similar name"),
    ],
)
def test_no_match_tells_what_there_is(assemblies, text, message):
    with pytest.raises(NoSuchMethod) as failure:
        find(assemblies, text)
    assert message in str(failure.value)


@pytest.fixture
def read_line(assemblies):
    (match,) = find(assemblies, "System.Console::ReadLine")
    return match.assembly, match.bodies[0], match.bodies[0].address - match.assembly.base


@pytest.mark.parametrize("form", ["rva", "file offset", "r2rmap"])
def test_a_map_renames_what_it_lists_and_leaves_the_rest(space, read_line, tmp_path, form):
    console, body, rva = read_line
    line = f"{console.file_offset(rva) if form == 'file offset' else rva:08X} {body.size:02X} My.Own::Input()\n"
    if form == "r2rmap":
        (tmp_path / "System.Console.ni.r2rmap").write_text(f"FFFFFFFF 00 {image_signature(console.pe).upper()}\n{line}")
    else:
        (tmp_path / map_name("AnyName", console.mvid.upper())).write_text(line)
    mapped = Assemblies(space, str(tmp_path))
    (match,) = find(mapped, "System.Console!Own.Input")
    assert match.bodies == [mapped.body_at(body.address)] and match.bodies[0].method.token == body.method.token
    assert find(mapped, "System.Console::ReadLine", jit=[body])[0].bodies == []
    assert find(mapped, "System.Console::Clear")[0].bodies[0].tier is Tier.READY_TO_RUN


@pytest.mark.parametrize(
    ("name", "header", "shift", "fault"),
    [
        ("System.Console.ni.r2rmap", f"FFFFFFFF 00 {'0' * 32}\n", 0, "another build"),
        ("System.Console.ni.{{{mvid}}}.map", "", 3, "addresses are not those"),
    ],
)
def test_a_map_of_other_code_is_refused(space, read_line, tmp_path, name, header, shift, fault):
    console, body, rva = read_line
    (tmp_path / name.format(mvid=console.mvid)).write_text(f"{header}{rva - shift:X} 99 My.Own::Input()\n")
    assert Assemblies(space, str(tmp_path)).body_at(body.address) == body
    assert fault in space.warnings.pop()
