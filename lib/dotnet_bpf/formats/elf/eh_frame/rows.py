"""A library's .eh_frame as a compact table that the kernel's walker searches."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter

from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.arch import derived_rules, instructions, machine
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame.derived import derive, undescribed_code
from dotnet_bpf.formats.elf.eh_frame.records import Cie, FunctionIndex, read_fdes
from dotnet_bpf.formats.elf.eh_frame.rules import Interpreter
from dotnet_bpf.formats.elf.file import Elf

MAX_INSTRUCTION_BYTES = 4 << 20  # of distinct programs; libcoreclr.so has a twentieth of it
MAX_ROWS = 4_000_000

_CIE_COST = 256
_MAX_STARTUP_BYTES = 64
_ADDRESS_MASK = 0xFFFFFFFF

# A function's start, end and rows. A row is `offset | rule << 32`, so adding the start makes it a row of the table.
_Function = tuple[int, int, list[int]]


def unwind_rows(elf: Elf) -> bytes:
    """Sorted little-endian (u32 ELF address, u32 rule) pairs, each of which holds until the next.

    Neighbours differ, and the gaps and the end are UNKNOWN. bpf/abi/unwind.h describes a rule.
    """
    if elf.machine != machine.ELF_MACHINE:
        raise FormatError(f"not an {machine.TITLE} ELF file")
    table = array("Q")
    covered = last_rule = 0  # the end of the last function, and its last rule; 0 is UNKNOWN
    # Of two that start together, the first counts.
    functions = [*_derived(elf), *_functions(elf), *_plain_plt(elf), *_startup(elf)]
    for start, end, rows in sorted(functions, key=itemgetter(0)):
        if not covered <= start < end <= _ADDRESS_MASK:
            continue
        if rows[-1] & _ADDRESS_MASK >= end - start:
            rows = rows[: bisect_left(rows, end - start, key=_ADDRESS_MASK.__and__)]
        if start > covered and last_rule:
            table.append(covered)
            last_rule = 0
        table.fromlist([start + row for row in (rows[1:] if rows[0] >> 32 == last_rule else rows)])
        if len(table) > MAX_ROWS:
            raise FormatError(f".eh_frame has more than {MAX_ROWS} rows")
        covered, last_rule = end, rows[-1] >> 32
    if last_rule:
        table.append(covered)
    return table.tobytes()


def _functions(elf: Elf) -> Iterator[_Function]:
    # Compilers emit the same few prologs again and again.
    known: dict[Cie, tuple[Interpreter, dict[bytes, list[int]]]] = {}
    budget = MAX_INSTRUCTION_BYTES
    last_cie = None
    for start, size, cie, code in read_fdes(elf):
        if cie is not last_cie:
            if cie not in known:
                known[cie] = Interpreter(cie), {}
                budget -= _CIE_COST
            last_cie, (interpreter, programs) = cie, known[cie]
        rows = programs.get(code)
        if rows is None:
            budget -= len(code)
            if budget < 0:
                raise FormatError(f".eh_frame has more than {MAX_INSTRUCTION_BYTES} bytes of distinct instructions")
            rows = programs[code] = interpreter.rows(code)
        yield start, start + size, rows


def _plain_plt(elf: Elf) -> Iterator[_Function]:
    """The PLT as one function. lld, which links the runtime, leaves it out of .eh_frame."""
    plt, entry_size = elf.section(".plt"), machine.PLT_ENTRY_BYTES
    if plt is not None and plt.size > entry_size:
        entry = elf.source[plt.offset + entry_size : plt.offset + 2 * entry_size]
        if instructions.is_plt_entry(entry) and plt.address % entry_size == 0:
            yield plt.address + entry_size, plt.address + plt.size, [RuleKind.PLT << 32]


def _derived(elf: Elf) -> Iterator[_Function]:
    """Code that .eh_frame does not describe, as one function."""
    if (code := undescribed_code(elf)) and (rules := derive(elf, code).rules):
        start = max(rules[0][0], code.start)
        yield start, code.stop, [max(address - start, 0) | rule << 32 for address, rule in rules]


def _startup(elf: Elf) -> Iterator[_Function]:
    """The program's `_start`, which may be left out of .eh_frame."""
    if elf.entry and (offset := elf.offset_of(elf.entry)) is not None and not FunctionIndex(elf).extent(elf.entry):
        size = derived_rules.startup_size(elf.source[offset : offset + _MAX_STARTUP_BYTES])
        yield elf.entry, elf.entry + size, [RuleKind.END << 32]
