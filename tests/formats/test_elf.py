import contextlib
import random
import re

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.symbols.native.vdso import vdso_image
from harness import dotnet, elves


@pytest.fixture(scope="module")
def program():
    return dotnet.compile_c("backtrace.c", "-g", "-no-pie")


def test_build_id_and_symbols_are_those_of_binutils(program):
    elf = Elf(program.read_bytes())
    assert elf.build_id == re.search(r"Build ID: (\w+)", elves.output_of("readelf", "-n", program))[1]
    for name in ("main", "hidden", "ends_in_a_call", "_start", "data_start"):
        assert elf.symbol(name) == elves.nm(program)[name][0]


@pytest.mark.parametrize("name", ["backtrace", "in_a_call", "ends_in"])
def test_an_import_or_a_part_of_a_name_is_no_symbol(program, name):
    assert Elf(program.read_bytes()).symbol(name) is None


def test_offsets_and_addresses_convert_both_ways(program):
    elf = Elf(program.read_bytes())
    text = elf.section(".text")
    assert text.address != text.offset
    assert (elf.address_of(text.offset), elf.offset_of(text.address)) == (text.address, text.offset)
    assert elf.address_of(1 << 40) is None


def test_the_vdso_parses_from_bytes():
    assert Elf(vdso_image()).symbol("__vdso_clock_gettime")


@pytest.mark.parametrize("data", [b"", b"MZ" + bytes(100), b"\x7fELF\x01\x01" + bytes(100), b"\x7fELF\x02"])
def test_other_files_are_refused(data):
    with pytest.raises(FormatError):
        Elf(data)


def test_damage_gives_only_format_errors(program):
    data = program.read_bytes()
    generator = random.Random(1)
    survivors = 0
    for _ in range(1000):
        part = generator.choice([(0, 64), (0, 1024), (len(data) - 2400, 2400)])
        with contextlib.suppress(FormatError):
            elf = Elf(elves.damaged(data, generator, *part)[: generator.choice([None, None, None, 3000])])
            _ = elf.build_id, elf.debug_link, elf.section(".text")
            _ = [table.name(name) for table in elf.symbol_tables() for _, _, name in table.functions()]
            survivors += elf.symbol("main") is not None
    assert 100 < survivors < 1000
