import contextlib
import itertools
import random
import re
import subprocess

import pytest

from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame import rows as eh_frame
from dotnet_bpf.formats.elf.eh_frame.records import FunctionIndex
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.symbols.native.vdso import vdso_image
from harness import dotnet, elves
from harness.elves import rows_of, rule_at


def rule(kind, cfa_words=0, saved_bp=0):
    return kind | saved_bp << 4 | cfa_words << 12


AT_ENTRY = rule(RuleKind.SP, 1)


def readelf_functions(path):
    """(start, end, [(address, {column: text})]) for each FDE."""
    text = subprocess.run(["readelf", "-wFN", path], capture_output=True, text=True).stdout
    for record in text.split("\n\n"):
        if extent := re.search(r" FDE .*pc=(\w+)\.\.(\w+)", record):
            table = [re.sub(r" \(\w+\)", "", line).split() for line in record[extent.end() :].strip().splitlines()]
            rows = [(int(row[0], 16), dict(zip(table[0], row, strict=True))) for row in table[1:]]
            yield int(extent[1], 16), int(extent[2], 16), rows


def allowed_rules(row):
    bp = row.get("rbp", "u")
    saved_bp = 0 if bp in ("u", "s") else int(bp[2:]) // 8 if bp.startswith("c-") else 256
    if row["ra"] == "u":
        return {RuleKind.END}
    if row["CFA"] == "exp":
        return {RuleKind.PLT, RuleKind.SIGNAL, RuleKind.UNKNOWN}
    cfa = re.fullmatch(r"r([sb])p\+([1-9]\d*)", row["CFA"])
    if (row["CFA"], bp, row["ra"]) in (("rsp+144", "c-144", "c-136"), ("rsp+152", "c-152", "c-144")):
        return {rule(RuleKind.FAULT, int(cfa[2]) // 8)}
    if not cfa or row["ra"] != "c-8" or saved_bp > 255 or int(cfa[2]) % 8:
        return {RuleKind.UNKNOWN}
    return {rule(RuleKind.SP if cfa[1] == "s" else RuleKind.BP, int(cfa[2]) // 8, saved_bp)}


@pytest.fixture(params=["libc", "vdso", "static", "debug_frame", "clrjit 10.0", "clrjit 3.1"])
def library(request, tmp_path):
    if request.param == "libc":
        return elves.own_library("libc.so")
    if request.param == "static":
        return dotnet.compile_c("backtrace.c", "-O2", "-static")
    if request.param == "debug_frame":
        options = "-g", "-shared", "-fPIC", "-nostdlib", "-fno-asynchronous-unwind-tables"
        return dotnet.compile_c("backtrace.c", *options, "-Wl,--no-ld-generated-unwind-info")
    if request.param == "vdso":
        (tmp_path / "vdso").write_bytes(vdso_image())
        return tmp_path / "vdso"
    if not dotnet.DEPS.exists():
        pytest.skip("the runtimes are not installed")
    return dotnet.framework_folder(request.param.split()[1]) / "libclrjit.so"


def test_rows_and_function_starts_are_those_of_readelf(library):
    rows, index = rows_of(library.read_bytes()), FunctionIndex(Elf(library.read_bytes()))
    assert all(a[0] < b[0] and a[1] != b[1] for a, b in itertools.pairwise(rows))
    assert rows[-1][1] == RuleKind.UNKNOWN
    functions = [function for function in readelf_functions(library) if function[0] < function[1]]
    starts = {start for start, _, _ in functions}
    assert len(functions) > 3
    for start, end, expected in functions:
        assert index.start_of(start) == index.start_of(end - 1) == start
        if end not in starts:
            assert (rule_at(rows, end), index.start_of(end)) == (RuleKind.UNKNOWN, None)
        if not expected:
            assert rule_at(rows, start) in (AT_ENTRY, RuleKind.END)
        for (address, row), (until, _) in itertools.pairwise([*expected, (end, None)]):
            if address < until:
                assert rule_at(rows, address) == rule_at(rows, until - 1)
                assert rule_at(rows, address) in allowed_rules(row), hex(address)


def test_libc_has_a_thread_start_a_plt_and_a_signal_trampoline():
    # The kinds from METHOD on are those of managed code.
    assert {rule & 15 for _, rule in rows_of(elves.own_library("libc.so").read_bytes())} == set(range(RuleKind.METHOD))


def test_the_plt_that_lld_leaves_undescribed_has_a_rule():
    if not dotnet.DEPS.exists():
        pytest.skip("the runtimes are not installed")
    data = (dotnet.framework_folder("10.0") / "libclrjit.so").read_bytes()
    assert rule_at(rows_of(data), Elf(data).section(".plt").address + 32) == RuleKind.PLT


def test_section_headers_are_not_needed():
    data = dotnet.compile_c("backtrace.c", "-g", "-no-pie").read_bytes()
    assert rows_of(data[:60] + bytes(4) + data[64:]) == rows_of(data) != []


@pytest.mark.parametrize(
    "instruction",
    [
        pytest.param(b"\x3f", id="unknown opcode"),
        pytest.param(b"\x0b", id="no state to restore"),
        pytest.param(b"\x0a" * 100, id="too many states"),
        pytest.param(b"\x0e" + b"\xff" * 1000, id="endless number"),
        pytest.param(b"\x0e\x0c", id="unaligned CFA"),
        pytest.param(b"\x0e\x80\x80\x80\x40", id="huge frame"),
        pytest.param(b"\x0d\x03", id="CFA in rbx"),
        pytest.param(b"\x09\x06\x03", id="rbp in rbx"),
        pytest.param(b"\x90\x02", id="return address elsewhere"),
    ],
)
def test_what_the_walker_cannot_follow_is_unknown_and_spoils_no_neighbour(instruction):
    data = elves.with_eh_frame([(100, 10, b"\x44" + instruction), (110, 10, b"")])
    assert rows_of(data) == [(100, AT_ENTRY), (104, RuleKind.UNKNOWN), (110, AT_ENTRY), (120, RuleKind.UNKNOWN)]


def test_overlaps_and_rows_past_the_end_are_dropped():
    functions = [(105, 20, b"\x0e\x20"), (100, 10, b"\x4b\x0e\x10"), (110, 5, b""), (0xFFFFFFF0, 100, b"")]
    assert rows_of(elves.with_eh_frame(functions)) == [(100, AT_ENTRY), (115, RuleKind.UNKNOWN)]


def test_an_oversized_program_is_refused():
    with pytest.raises(FormatError, match="distinct instructions"):
        rows_of(elves.with_eh_frame([(0, 1, bytes(eh_frame.MAX_INSTRUCTION_BYTES))]))


def test_damage_gives_sorted_rows_or_a_format_error():
    data = dotnet.compile_c("backtrace.c", "-g", "-no-pie").read_bytes()
    parts = [Elf(data).section(name) for name in (".eh_frame", ".eh_frame_hdr")]
    generator = random.Random(2)
    survivors = 0
    for _ in range(2000):
        part = generator.choice(parts)
        copy = elves.damaged(data, generator, part.offset, part.size)
        with contextlib.suppress(FormatError):
            FunctionIndex(Elf(copy)).start_of(Elf(copy).entry)
            assert all(a[0] < b[0] for a, b in itertools.pairwise(rows_of(copy)))
            survivors += 1
    assert 500 < survivors < 2000
