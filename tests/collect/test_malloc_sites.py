"""Finding an allocator's entries and exits. A probe in the middle of an instruction would corrupt the target."""

import contextlib
import random
import re
import subprocess
from pathlib import Path

import pytest

from dotnet_bpf.abi.malloc import AllocatorSite
from dotnet_bpf.collect.malloc.sites import find_sites
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.file import Elf
from harness import dotnet


@pytest.fixture(scope="module")
def libc():
    return Path(re.search(r"/\S*/libc\.so\S*", Path("/proc/self/maps").read_text())[0])


def test_each_exit_is_a_ret_or_a_jump_to_objdump_too(libc):
    elf = Elf(libc.read_bytes())
    sites = {elf.address_of(offset): site for offset, site in find_sites(elf, frees=True).items()}
    span = f"--start-address={min(sites)}", f"--stop-address={max(sites) + 16}"
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", *span, libc], text=True)
    instructions = {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\t(.*)$", listing, re.MULTILINE)}
    expected = {AllocatorSite.RETURN: "ret", AllocatorSite.TAIL_CALL: "jmp"}
    assert [hex(at) for at, site in sites.items() if expected.get(site, "") not in instructions[at]] == []
    assert set(sites.values()) >= set(AllocatorSite) - {AllocatorSite.TAIL_CALL}


def test_frees_go_on_first_and_only_if_asked_for(libc):
    elf = Elf(libc.read_bytes())
    assert next(iter(find_sites(elf, frees=True).values())) is AllocatorSite.FREE
    assert AllocatorSite.FREE not in find_sites(elf, frees=False).values()


def test_a_library_without_malloc_has_no_sites():
    library = dotnet.compile_c("stall.c", "-shared", "-fPIC", "-O2")
    assert find_sites(Elf(library.read_bytes()), frees=True) == {}


@pytest.mark.parametrize("seed", range(10))
def test_damaged_code_is_refused_or_gives_sites_in_the_code(libc, seed):
    data = bytearray(libc.read_bytes())
    whole = Elf(bytes(data))
    generator = random.Random(seed)
    start = whole.offset_of(whole.symbol("malloc"))
    for _ in range(5):
        data[start + generator.randrange(500)] = generator.randrange(256)
    with contextlib.suppress(FormatError):
        sites = find_sites(Elf(bytes(data)), frees=True)
        assert all(whole.segment_at(whole.address_of(offset)).executable for offset in sites)
