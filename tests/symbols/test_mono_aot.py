"""Names in AOT images that Mono itself compiles."""

import shutil
import subprocess

import pytest

from dotnet_bpf.model import Mapping, Tier
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.managed.mono_aot import MonoAot
from harness.damage import damaged_copies
from harness.mono import compile_for_mono
from harness.spaces import FileSpace

CORLIB = "/usr/lib/mono/4.5/mscorlib.dll"
BASE = 0x7E0000000000


def read_image(image, *assemblies):
    """The bodies, each of which must also be found by its last byte, and the warnings."""
    with FileSpace() as space:
        for assembly in assemblies:
            space.load(assembly)
        space.mappings().append(Mapping(BASE + 0x1000, BASE + (1 << 30), "r-xp", 0x1000, 0, 0, str(image)))
        names = MonoAot(space, Assemblies(space))
        bodies = list(names.bodies())
        return bodies, [names.body_at(body.address + body.size - 1) for body in bodies], space.warnings


def symbol_addresses(image):
    rows = subprocess.run(["nm", "--defined-only", image], capture_output=True, text=True, check=True).stdout
    return {name: BASE + int(address, 16) for address, _, name in map(str.split, rows.splitlines())}


@pytest.fixture(scope="module")
def program():
    return compile_for_mono("OnMono.cs", "--aot")


def test_methods_get_the_names_in_the_metadata(program):
    bodies, found, warnings = read_image(f"{program}.so", program)
    names = {body.address: body.method.signature for body in bodies}
    symbols = symbol_addresses(f"{program}.so")
    assert names[symbols["Demo_OnMono_Same_int"]] == "Demo.OnMono::Same(int32)"
    assert names[symbols["Demo_OnMono_Same_int_0"]] == "Demo.OnMono::Same_int()"
    assert names[symbols["Demo_OnMono_Gr____e"]] == "Demo.OnMono::Größe()"
    assert names[symbols["Demo_Box_1_T_REF_Set_T_REF"]] == "Demo.Box`1::Set(!0)"
    assert (found, warnings) == (bodies, [])


def test_instantiations_are_named_from_their_symbols():
    program = compile_for_mono("OnMono.cs", "--aot=hybrid")
    bodies, _, _ = read_image(f"{program}.so", program, CORLIB)
    names = {body.address: body.method.qualified_name for body in bodies}
    symbols = symbol_addresses(f"{program}.so")
    assert names[symbols["Demo_Box_1_Demo_Point_Get"]] == "Demo.Box`1::Get"
    assert names[symbols["Demo_OnMono_Echo_Demo_Point_Demo_Point"]] == "Demo.OnMono::Echo"
    in_corlib = symbols["System_Collections_Generic_List_1_Demo_Point_set_Capacity_int"]
    assert names[in_corlib] == "System.Collections.Generic.List`1::set_Capacity"
    assert {body.tier for body in bodies if body.method.name.startswith("wrapper_")} == {Tier.STUB}


def test_another_builds_metadata_is_not_used(program):
    bodies, _, _ = read_image(f"{program}.so", compile_for_mono("Busy.cs"))
    assert "Demo_OnMono_UseCorlib_int" in [body.method.qualified_name for body in bodies]


def test_a_stripped_image_gives_a_warning(program, tmp_path):
    image = shutil.copy(f"{program}.so", tmp_path)
    subprocess.run(["strip", image], check=True)
    bodies, _, (warning,) = read_image(image, program)
    assert bodies == []
    assert "stripped" in warning and "-O=-aot" in warning


def test_damage_costs_names_and_nothing_else(program, tmp_path):
    image, outcomes = tmp_path / "OnMono.exe.so", set()
    for data in damaged_copies(program.with_suffix(".exe.so").read_bytes(), 300):
        image.write_bytes(data)
        bodies, _, warnings = read_image(image, program)
        outcomes.add((bool(bodies), bool(warnings)))
    assert {(True, False), (False, True)} <= outcomes
