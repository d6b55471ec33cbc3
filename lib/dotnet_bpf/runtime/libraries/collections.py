"""The contents of the framework's collections. All here raise FormatError."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.process.memory import Member
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD
from dotnet_bpf.runtime.coreclr.objects import MAX_ELEMENTS, ClrObject

_HEAD_AT, _TAIL_AT = 64, 128  # in a queue segment's padded indexes
_MAX_SEGMENTS = 64


def list_items(items: ClrObject) -> list[ClrObject]:
    """Those of a List that are not null."""
    return items.field("_items").held()[: items.number("_size")] if items else []


def linked(first: ClrObject, link: str) -> Iterator[ClrObject]:
    """The nodes of a linked list, which may be a ring."""
    node = first
    for _ in range(MAX_ELEMENTS):
        if not node:
            return
        yield node
        if (node := node.field(link)) == first:
            return


def dictionary_contents(dictionary: ClrObject) -> list[ClrObject]:
    """The keys and the values of a Dictionary, as far as they are objects."""
    entries = dictionary.field("_entries") if dictionary else None
    return entries.held() if entries else []


def concurrent_values(dictionary: ClrObject) -> list[ClrObject]:
    """Those of a ConcurrentDictionary."""
    heap, nodes = dictionary.heap, dictionary.field("_tables").field("_buckets").held()
    values: list[ClrObject] = []
    while nodes and len(values) < MAX_ELEMENTS:
        values += heap.fields(nodes, "_value")
        nodes = list(filter(None, heap.fields(nodes, "_next")))
    return values


def stack_length(stack: ClrObject) -> int:
    """That of a ConcurrentStack."""
    return sum(1 for _ in linked(stack.field("_head"), "_next"))


def queue_length(queue: ClrObject) -> int:
    """That of a ConcurrentQueue. A segment that is full has its tail moved far out of reach."""
    length, segment = 0, queue.field("_head")
    for _ in range(_MAX_SEGMENTS):
        if not segment:
            break
        indexes = segment.address + segment.type.offset("_headAndTail")
        head, tail = queue.heap.memory.members(indexes, Member(_HEAD_AT, "I"), Member(_TAIL_AT, "I"))
        slots = segment.number("_slotsMask") + 1
        count = (tail - head) % (1 << 32) - 2 * slots * segment.number("_frozenForEnqueues")
        length, segment = length + (count if 0 <= count <= slots else 0), segment.field("_nextSegment")
    return length


def weak_targets(references: list[ClrObject]) -> list[ClrObject]:
    """What each WeakReference refers to."""
    if not references:
        return []
    heap = references[0].heap
    name = "m_handle" if references[0].type.has_field("m_handle") else "_taggedHandle"
    return heap.objects(heap.memory.pointers([handle & -WORD for handle in heap.numbers(references, name, "Q")]))
