"""The frames that an exception has recorded."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.runtime.coreclr.objects import ClrObject

# These say nothing but that the one inside them was thrown.
WRAPPERS = (
    "System.AggregateException",
    "System.Reflection.TargetInvocationException",
    "System.TypeInitializationException",
)


class RecordedFrame(NamedTuple):
    address: int  # it lies in the call already, unlike a return address
    method_desc: int


def recorded_frames(exception: ClrObject, most: int) -> list[RecordedFrame]:
    """From where it was thrown to where it was caught. Raises FormatError."""
    heap = exception.heap
    memory, shape, elements = heap.memory, heap.layout.stack_trace, heap.layout.array.elements
    trace = heap.object(memory.member(exception.address, heap.layout.exception_object.stack_trace))
    if trace and trace.type.has_references:  # its other elements keep the frames' methods from being unloaded
        trace = heap.object(memory.member(trace.address, elements))
    if not trace:
        return []
    data = trace.address + elements.offset
    first, count = data + shape.first_frame, min(most, memory.member(data, shape.length))
    places = range(first, first + count * shape.frame_size, shape.frame_size)
    return [RecordedFrame(*row) for row in memory.members_of_each(places, shape.ip, shape.method) if row[0]]
