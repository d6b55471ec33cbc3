"""The JIT's code heaps, and the methods in them, read from CoreCLR's memory."""

from __future__ import annotations

import bisect
import contextlib
import re
import threading
from array import array
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import compress
from typing import NamedTuple

from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.process.memory import Member, Memory, reading_pages_once
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.layouts.structures import Layout

MAX_RANGE_READS = 200_000  # for one listing
MAX_HEAP_BYTES = 1 << 32
MAX_METHOD_BYTES = 16 << 20
MAX_FUNCLETS = 1 << 16

_WORD_SPAN, _NIBBLE_SPAN = 256, 32  # how many bytes of code each stands for
_NIBBLE_OFFSETS = {str(nibble): (nibble - 1) * 4 for nibble in range(1, 9)}
_COUNTER_BYTES = 24
_UNWIND_INFO_BYTES = 4 + 2 * 255


class Stub(Enum):
    """A kind of glue code that the runtime makes. The values are the names of frames."""

    INTERFACE_DISPATCH = "[interface dispatch]"
    VIRTUAL_CALL = "[virtual call]"
    CALL_COUNTING = "[call counting]"
    OTHER = "[stub]"


_STUB_KINDS = {**dict.fromkeys((6, 7, 8), Stub.INTERFACE_DISPATCH), 9: Stub.VIRTUAL_CALL}


class CodeHeap(NamedTuple):
    start: int
    end: int  # of what is reserved
    map_base: int
    nibble_map: int
    is_collectible: bool  # it holds dynamic methods, or those of an assembly that can be unloaded


class Code(NamedTuple):
    """One compiled body, with its funclets."""

    start: int
    size: int
    method_desc: int
    entered_midway: bool  # an on-stack replacement


class CodeHeaps:
    def __init__(self, memory: Memory, layout: Layout, variables: Globals) -> None:
        self._memory = memory
        self._layout = layout
        self._header = layout.real_code_header
        self._globals = variables
        self.listed: Sequence[CodeHeap] = ()  # by the last listing that worked, sorted by address
        self._nodes: dict[CodeHeap, int] = {}
        self._stubs: tuple[range, ...] = ()
        self._images: tuple[range, ...] = ()
        self._starts: dict[CodeHeap, tuple[bytes, Sequence[int]]] = {}  # with the nibble map that gave them
        self._listing = threading.Lock()
        self._reads = 0

    def list(self) -> list[CodeHeap] | None:
        """The heaps, sorted by address, and empty while the runtime starts. None if they cannot be read."""
        with self._listing, contextlib.suppress(FormatError), reading_pages_once():
            self._reads = 0
            if root := self._root():
                link = self._layout.range_section.next
                self._sort_ranges(set(self._listed_ranges(root, link) if link else self._tree_ranges(root, 0, 0)))
            self.listed = heaps = sorted(self._nodes)
            return heaps
        return None

    def heap_at(self, address: int) -> CodeHeap | None:
        """The heap of the last listing that holds this address."""
        heaps = self.listed
        index = bisect.bisect_left(heaps, (address + 1,)) - 1
        return heaps[index] if index >= 0 and address < heaps[index].end else None

    def is_readable(self) -> bool:
        """Whether `list` works. Once it has, this only checks that the memory is still there."""
        if not self._nodes:
            return self.list() is not None
        with contextlib.suppress(FormatError):
            return bool(self._root())
        return False

    def code_at(self, heap: CodeHeap, address: int) -> Code | None:
        """The method that holds this address. None in a stub, or between methods."""
        try:
            start = self._start_before(heap, address)
        except FormatError:
            return None
        code = self.code_from(heap, start) if start else None
        return code if code and address < code.start + code.size else None

    def stub_at(self, heap: CodeHeap | None, address: int, *, in_code_file: bool) -> Stub | None:
        """The runtime's glue: a block inside this heap, or a range of the last listing.

        The runtime's code file holds nothing else but the heaps, so the rest of it is glue too.
        """
        try:
            if heap:
                start = self._start_before(heap, address)
                kind = self._memory.member(start, self._header.before_code) if start else None
                if kind is None or kind > self._header.last_stub_kind:
                    return None
                return _STUB_KINDS.get(kind, Stub.OTHER) if self._layout.has_table else Stub.OTHER
            is_listed = any(address in stubs for stubs in self._stubs)
            if not (is_listed or in_code_file) or any(address in image for image in self._images):
                return None
            self._memory.read(address, 1)  # a heap that was unloaded is not listed either
            around = self._memory.read_some(
                address - _COUNTER_BYTES + 1, _COUNTER_BYTES - 1 + len(instructions.CALL_COUNTER)
            )
            return Stub.CALL_COUNTING if instructions.CALL_COUNTER in around else Stub.OTHER
        except FormatError:
            return None

    def code_from(self, heap: CodeHeap, start: int) -> Code | None:
        """The method that begins here. None for a block of stubs, or a method that is still being compiled."""
        memory, shape = self._memory, self._header
        try:
            header = memory.member(start, shape.before_code)
            if header <= shape.last_stub_kind:
                return None
            method_desc, count, begin, unwind_info = memory.members(
                header, shape.method_desc, shape.function_count, shape.begin, shape.unwind_info
            )
            if not (0 < count <= MAX_FUNCLETS and method_desc and 0 <= start - begin <= heap.start):
                return None
            info = memory.read_some(start - begin + unwind_info, _UNWIND_INFO_BYTES)
            if shape.end or info:
                (end,) = self._ends([(header + shape.function_size * (count - 1), start - begin)])
            else:  # the copies of a dead process lack it, but it lies just after the code
                end = unwind_info
            if not 0 < end - begin <= MAX_METHOD_BYTES:
                return None
            return Code(start, end - begin, method_desc, bool(shape.end) and instructions.inherits_frame(info))
        except FormatError:
            return None

    def method_desc_of(self, start: int, token: int) -> int:
        """The MethodDesc of the body that begins here, if that has this token. It is 0 otherwise."""
        memory, shape = self._memory, self._layout.method_desc
        with contextlib.suppress(FormatError):
            method_desc = memory.member(memory.member(start, self._header.before_code), self._header.method_desc)
            if token and not (memory.member(method_desc, shape.low_token) ^ token) & (1 << shape.token_bits) - 1:
                return method_desc
        return 0

    def used_end(self, heap: CodeHeap) -> int:
        """The end of the part of the heap that has been given out, or 0 if it cannot be read."""
        try:
            return min(heap.end, self._memory.member(self._nodes[heap], self._layout.code_heap_list_node.used_end))
        except (FormatError, KeyError):
            return 0

    def starts(self, heap: CodeHeap) -> Sequence[int]:
        """Where each method and block of stubs begins."""
        if not (used_end := self.used_end(heap)):
            return ()
        word_count = (used_end - heap.map_base) // _WORD_SPAN + 1
        nibbles = self._memory.read_some(heap.nibble_map, 4 * word_count)
        known = self._starts.get(heap)
        if known is None or known[0] != nibbles:
            known = self._starts[heap] = nibbles, _all_starts(nibbles, heap.map_base)
        return known[1]

    def extents(self, starts: Sequence[int]) -> Iterator[tuple[int, int, int]]:
        """The start, size and MethodDesc of the methods among these. It is `code_from` for many at once."""
        memory, shape = self._memory, self._header
        headers = memory.pointers([start + shape.before_code.offset for start in starts])
        methods = [pair for pair in zip(starts, headers, strict=True) if pair[1] > shape.last_stub_kind]
        members = shape.method_desc, shape.function_count, shape.begin, shape.end or shape.unwind_info
        fields = memory.members_of_each([header for _, header in methods], *members)
        rows = [(*method, *row) for method, row in zip(methods, fields, strict=True) if 0 < row[1] <= MAX_FUNCLETS]
        last_functions = {
            start: (header + shape.function_size * (count - 1), max(0, start - begin))
            for start, header, _, count, begin, _ in rows
            if count > 1 or not shape.end
        }
        ends = dict(zip(last_functions, self._ends([*last_functions.values()]), strict=True))
        for start, _, method_desc, _, begin, first_end in rows:
            end = ends.get(start, first_end)
            if method_desc and 0 < end - begin <= MAX_METHOD_BYTES:
                yield start, end - begin, method_desc

    def holds_precompiled_code(self, start: int, end: int) -> bool:
        """Whether a ReadyToRun image of the last listing overlaps these addresses."""
        return any(start < image.stop and image.start < end for image in self._images)

    def _start_before(self, heap: CodeHeap, address: int) -> int | None:
        last = (address - heap.map_base) // _WORD_SPAN
        lowest, count = max(0, last - MAX_METHOD_BYTES // _WORD_SPAN), 16
        while last >= lowest:
            first = max(lowest, last - count + 1)
            words = self._memory.array(heap.nibble_map + 4 * first, last - first + 1, "I")
            for index in range(last, first - 1, -1):
                word = words[index - first]
                if _is_pointer(word):
                    return int(heap.map_base + (word & ~15) + ((word & 15) - 9) * 4)
                if word:
                    base = heap.map_base + index * _WORD_SPAN
                    if starts := [start for start in _starts_in(word, base) if start <= address]:
                        return starts[-1]
            last, count = first - 1, count * 8
        return None

    def _ends(self, headers_and_bases: Sequence[tuple[int, int]]) -> Sequence[int]:
        """Where functions end, from their bases. Each is given as a header whose first function it would be."""
        memory, shape = self._memory, self._header
        functions, bases = ([each[part] for each in headers_and_bases] for part in (0, 1))
        if shape.end:
            return [end for (end,) in memory.members_of_each(functions, shape.end)]
        rows = memory.members_of_each(functions, shape.begin, shape.unwind_info)
        infos = memory.members_of_each([base + at for base, (_, at) in zip(bases, rows, strict=True)], Member(0, "I"))
        pairs = zip(rows, infos, strict=True)
        return [begin + shape.instruction_size * (info & shape.length_bits) for (begin, _), (info,) in pairs]

    def _root(self) -> int:
        slot = self._layout.dac_table.code_ranges_slot
        return self._globals.addresses(slot + 1)[slot]

    def _listed_ranges(self, root: int, link: Member) -> Iterator[tuple[int, int, int]]:
        section, shape = self._memory.pointer(root), self._layout.range_section
        while section:
            self._count_read()
            begin, end, following = self._memory.members(section, shape.begin, shape.end, link)
            yield begin, end, section
            section = following

    def _tree_ranges(self, table: int, level: int, base: int) -> Iterator[tuple[int, int, int]]:
        shape = self._layout.range_section_fragment
        shift, covered, members = shape.level_shifts[level], 0, (shape.next, shape.begin, shape.end, shape.section)
        self._count_read()
        entries = self._memory.array(table, shape.level_entries)
        for index, entry in compress(enumerate(entries), entries):
            entry &= ~1
            if entry and level + 1 < len(shape.level_shifts):
                yield from self._tree_ranges(entry, level + 1, base + (index << shift))
            elif entry and base + (index + 1 << shift) > covered:  # a long range has an entry in every slot
                while entry:
                    self._count_read()
                    following, begin, end, section = self._memory.members(entry, *members)
                    yield begin, end, section
                    entry, covered = following & ~1, max(covered, end)

    def _sort_ranges(self, ranges: set[tuple[int, int, int]]) -> None:
        memory, nodes, stubs, images = self._memory, {}, [], []
        shape, heap = self._layout.range_section, self._layout.code_heap_list_node
        for begin, end, section in ranges:
            flags, node = memory.members(section, shape.flags, shape.heap)
            if flags & shape.is_code_heap and node:
                map_base, nibble_map = memory.members(node, heap.map_base, heap.nibble_map)
                if map_base <= begin < end <= map_base + MAX_HEAP_BYTES:
                    nodes[CodeHeap(begin, end, map_base, nibble_map, bool(flags & shape.is_collectible))] = node
            elif flags & shape.is_stub_range and not shape.next:
                stubs.append(range(begin, end))
            elif not flags & shape.is_code_heap:
                images.append(range(begin, end))
        self._nodes, self._stubs, self._images = nodes, tuple(stubs), tuple(images)
        self._starts = {heap: known for heap, known in self._starts.copy().items() if heap in nodes}

    def _count_read(self) -> None:
        self._reads += 1
        if self._reads > MAX_RANGE_READS:
            raise FormatError("the runtime's code ranges have no end")


def _is_pointer(word: int) -> bool:
    """From .NET 10 on, a word that lies wholly inside a method holds that method's start."""
    return word & 15 > 8


def _starts_in(word: int, base: int) -> Iterator[int]:
    for slot in range(8):
        if nibble := word >> 28 - 4 * slot & 15:
            yield base + slot * _NIBBLE_SPAN + (nibble - 1) * 4


def _all_starts(nibble_map: bytes, base: int) -> Sequence[int]:
    words = array("I", nibble_map[: len(nibble_map) & ~3])
    words = array("I", [0 if _is_pointer(word) else word for word in words])
    words.byteswap()  # so that each hexadecimal digit is a nibble, in the order of the addresses
    nibbles = re.finditer("[1-8]", words.tobytes().hex())
    return array("Q", [base + nibble.start() * _NIBBLE_SPAN + _NIBBLE_OFFSETS[nibble[0]] for nibble in nibbles])
