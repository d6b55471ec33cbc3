import random

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.perfinfo import loaded_images
from dotnet_bpf.formats.perfmap import MAX_LINE_BYTES, PerfMapReader, format_line
from dotnet_bpf.formats.readytorun.crossgen_map import CrossgenMap, map_name
from harness.damage import damaged_copies

MAP = (
    b"00007FE4ED0C49E0 6 int32 [app] P::Old(int32)\n"
    b"0x7f472b8c47a0 1c void [app] P::New()[QuickJitted]\n"
    b"\n\n"
    b"41d2c0 2f P:Mono (int)\n"
)
BODIES = [(0x7FE4ED0C49E0, 6, "Old"), (0x7F472B8C47A0, 0x1C, "New"), (0x41D2C0, 0x2F, "Mono")]


def read(data, piece=1 << 20):
    reader = PerfMapReader()
    bodies = [body for at in range(0, len(data), piece) for body in reader.feed(data[at : at + piece])]
    return [(body.address, body.size, body.method.name) for body in bodies], reader.damaged


@pytest.mark.parametrize("piece", [1, 7, 4096])
def test_every_address_format_in_pieces_of_any_size(piece):
    assert read(MAP + b"7f00 10 void [app] P::HalfWri", piece) == (BODIES, 0)


def test_our_lines_read_back():
    bodies = PerfMapReader().feed(MAP)
    assert PerfMapReader().feed("".join(map(format_line, bodies)).encode()) == bodies


def test_the_record_glued_to_a_non_ascii_name_is_rescued():
    cut = "int32 [u] P::Größe名前()[QuickJi".encode()
    after = (0x7FDBB70B19C0, 0xB, "After")
    assert read(b"\x8f)vb\0\0\0\xf84\xa1 " + cut + b"0x7fdbb70b19c0 b int32 [u] P::After()\n")[0] == [after]
    intact_address = b"00007FDBB70B1900 20 " + cut + b"00007FDBB70B19C0 b int32 [u] P::After()\n"
    assert read(intact_address) == ([(0x7FDBB70B1900, 0x20, "Größe名前"), after], 0)


def test_damaged_lines_are_counted_and_cost_no_others():
    endless = b"1 1 " + b"x" * 3 * MAX_LINE_BYTES + b"\n"
    assert read(b"next()[Optimized]\n10 ffffffff huge\n" + endless + MAP, 4096) == (BODIES, 3)


def test_damage_anywhere_spares_the_lines_after_it():
    for copy in damaged_copies(MAP * 3, 500):
        assert read(copy + b"\n" + MAP, random.Random(len(copy)).randrange(1, 99))[0][-3:] == BODIES


R2RMAP = (
    "FFFFFFFF 00 026D4D21B3EE3D93843FF7A964235822\nFFFFFFFE 00 1\nFFFFFFFD 00 2\nFFFFFFFC 00 3\nFFFFFFFB 00 1\n"
    "00011610 2B System.Int32 A.B::Second(System.Int32)\n000115F0 07 A.B::Größe()\n"
)


@pytest.mark.parametrize(
    "data",
    [R2RMAP.encode(), R2RMAP.encode("utf-16"), R2RMAP.replace("\n", "\r\n").encode("utf-8-sig"), R2RMAP[:-1].encode()],
)
def test_an_r2rmap(data):
    loaded = CrossgenMap(data)
    assert (loaded.signature, loaded.damaged) == ("026d4d21b3ee3d93843ff7a964235822", [])
    found = [loaded.find(rva) for rva in (0x115EF, 0x115F0, 0x115F7, 0x1163A, 0x1163B)]
    names = [at if at is None else loaded.body(at).method.signature for at in found]
    assert names == [None, "A.B::Größe()", None, "A.B::Second(int32)", None]


def test_a_crossgen_map_tells_its_damaged_lines():
    assert CrossgenMap(b"10 1 A::B()\nnonsense\n\n20 1 A::\xf6()\n").damaged == [2, 4]
    with pytest.raises(FormatError, match="no line"):
        CrossgenMap(b"nonsense\n")


def test_an_assembly_cannot_name_a_map_outside_the_folder():
    assert map_name("../../etc/x\n", "id") == ".._.._etc_x_.ni.{id}.map"
    assert len(map_name("計" * 500, "0" * 36).encode()) <= 255


def test_perfinfo_of_every_version():
    mvid = "46e2fcd7-062d-455a-86ed-54073366c097"
    rows = [f"ImageLoad;{path};{{{mvid}}};{base}" for path, base in (("/a.dll", ""), ("/b;c.dll", "(nil);"), ("", ""))]
    assert loaded_images("\n".join(rows).encode()) == {"/a.dll": mvid, "/b;c.dll": mvid}
