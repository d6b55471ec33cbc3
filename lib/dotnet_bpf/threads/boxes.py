"""Reads boxes, which are the objects that hold suspended async calls."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats import fsharp
from dotnet_bpf.model import Frame
from dotnet_bpf.model.routes import NO_ROUTE
from dotnet_bpf.process.memory import reading_pages_once
from dotnet_bpf.runtime.coreclr.instances import Instances, Numbers, by_type, places_by_value
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.runtime.coreclr.types import ClrType
from dotnet_bpf.runtime.libraries import kestrel, tasks
from dotnet_bpf.runtime.libraries.fields import LibraryField, field_name
from dotnet_bpf.runtime.libraries.kestrel import KESTREL_LOOP

_MAX_HOPS = 16  # from a box to its awaiter's
_BATCH = 2048  # boxes whose memory is held at once
_DATA_WORDS = 16  # of an F# state machine's data, in which the builder comes after the result
_COMPLETED = 0x1600000  # among a task's flags: it ran to its end, faulted or was cancelled
_LINKS = {link.owner: link for link in (*tasks.LINKS, tasks.POOLED_LINK, tasks.SEVERAL_AWAITERS)}


class Suspended(NamedTuple):
    """Calls that are alike."""

    frame: Frame
    awaited: str
    route: str  # if they are the loops of connections
    boxes: Numbers
    awaiters: Numbers  # the box of each one's, or 0


class BoxReader:
    def __init__(self, heap: ClrHeap, frame_of: Callable[[ClrType, int], Frame]) -> None:
        """`frame_of` takes a state machine's type and its state."""
        self._heap = heap
        self._frame_of = frame_of
        self._link_of = functools.cache(_link_of)

    def calls(self, candidates: Numbers) -> list[Suspended]:
        """Those among the sorted candidates, and the pooled ones that they lead to, which no search can find."""
        calls: list[Suspended] = []
        pending, seen = candidates, set[int]()
        while len(pending):
            pooled: list[Numbers] = []
            for start in range(0, len(pending), _BATCH):
                for boxes in by_type(self._heap, pending[start : start + _BATCH]):
                    if pending is not candidates or "AsyncStateMachineBox`" in boxes.type.name:
                        with contextlib.suppress(FormatError):
                            calls += self._read(boxes, pooled.append)
            met = np.concatenate([candidates[:0], *pooled])
            new = set(met[(met > 0) & (places_in(candidates, met) < 0)].tolist()) - seen
            pending, seen = np.array(sorted(new), np.int64), seen | new
        return calls

    def _read(self, boxes: Instances, on_boxes: Callable[[Numbers], None]) -> Iterator[Suspended]:
        boxes = boxes._replace(rows=np.arange(len(boxes.rows)))
        for machines in _machines(boxes):
            awaiters = np.zeros_like(boxes.addresses)
            for others in self._awaiters(boxes, machines):
                awaiters[others.rows] = others.addresses
            for awaited, alike in _by_awaited(machines):
                if awaited and awaited.type.has_field(tasks.MACHINE_IN_BOX):
                    on_boxes(awaited.addresses)
                on_boxes(awaiters[alike.rows])
                name = _primitive(awaited.type.full_name) if awaited else ""
                for state, places in places_by_value(alike.number(_state_field(alike.type))):
                    for route, rows in _by_route(alike.where(places)) if state >= 0 else ():  # or else it is running
                        frame = self._frame_of(alike.type, state)
                        yield Suspended(frame, name, route, boxes.addresses[rows], awaiters[rows])

    def _awaiters(self, boxes: Instances, machines: Instances) -> Iterator[Instances]:
        """The boxes of the calls that await these. Of several, the first."""
        if tasks.PROMISE_FIELD not in machines.type.fields:
            yield from self._boxes_after(boxes.where(machines.rows), _MAX_HOPS)
            return
        for others in machines.field(tasks.PROMISE_FIELD, tasks.AWAITER_IN_SOURCE):
            yield from self._boxes_from(others, _MAX_HOPS)

    def _boxes_from(self, objects: Instances, hops: int) -> Iterator[Instances]:
        with contextlib.suppress(FormatError):
            yield from [objects] if objects.type.has_field(tasks.MACHINE_IN_BOX) else self._boxes_after(objects, hops)

    def _boxes_after(self, holders: Instances, hops: int) -> Iterator[Instances]:
        link = self._link_of(holders.type)
        for linked in holders.field(field_name(holders.type, link.name), link.inset) if link and hops else ():
            for others in _first_elements(linked) if link is tasks.SEVERAL_AWAITERS else [linked]:
                yield from self._boxes_from(others, hops - 1)


def places_in(ordered: Numbers, values: Numbers) -> Numbers:
    """Where each value is in a sorted array that is not empty, or -1."""
    places = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)


def _link_of(holder: ClrType) -> LibraryField | None:
    return next((_LINKS[each.name] for each in holder.lineage if each.name in _LINKS), None)


def _is_fsharp(machine: ClrType) -> bool:
    return machine.has_field(fsharp.STATE_FIELD)


def _state_field(machine: ClrType) -> str:
    return fsharp.STATE_FIELD if _is_fsharp(machine) else tasks.STATE_FIELD


def _machines(boxes: Instances) -> Iterator[Instances]:
    """The state machines that lead back to their boxes, as that in a moved box's old copy does not."""
    for declared in boxes.type.arguments[-1:]:
        if declared.is_struct:
            found = [boxes._replace(type=declared, addresses=boxes.addresses + boxes.type.offset(tasks.MACHINE_IN_BOX))]
        else:  # as in a debug build
            found = [each for each in boxes.field(tasks.MACHINE_IN_BOX) if each.type.name]
        for machines in found:
            is_fsharp = _is_fsharp(machines.type)
            builder = machines.type.fields.get(fsharp.DATA_FIELD if is_fsharp else tasks.BUILDER_FIELD)
            words = machines.words(builder.offset if builder else 0, _DATA_WORDS if is_fsharp else 2)
            yield machines.where((words == boxes.addresses[machines.rows, None]).any(axis=1))


def _by_awaited(machines: Instances) -> Iterator[tuple[Instances | None, Instances]]:
    """The tasks or sources that calls await, by type, and those calls. It is the first word of an awaiter."""
    is_fsharp = _is_fsharp(machines.type)
    for name in machines.type.fields:
        if name.startswith(fsharp.AWAITER_FIELDS if is_fsharp else tasks.AWAITER_FIELDS):
            is_left = np.ones(len(machines.rows), bool)
            for objects in machines._replace(rows=np.arange(len(is_left))).field(name):
                if objects.type.name:
                    # F# keeps the awaiters that it is done with.
                    awaited = _incomplete(objects) if is_fsharp else objects
                    is_left[awaited.rows] = False
                    yield awaited, machines.where(awaited.rows)
            machines = machines.where(is_left)
    if not is_fsharp:  # F# keeps the state while it runs, so only an awaiter shows that it is suspended
        yield None, machines


def _incomplete(awaited: Instances) -> Instances:
    flags = tasks.STATE_FLAGS.name
    return awaited.where(awaited.number(flags) & _COMPLETED == 0) if awaited.type.has_field(flags) else awaited


def _first_elements(arrays: Instances) -> Iterator[Instances]:
    def first(array: ClrObject) -> int:
        with contextlib.suppress(FormatError):
            return next(filter(None, array.references()), 0)
        return 0

    return by_type(arrays.heap, np.array(list(map(first, arrays.objects())), np.uint64).view(np.int64), arrays.rows)


@functools.lru_cache(maxsize=1024)
def _primitive(type_name: str) -> str:
    if type_name.startswith("System.Threading.Channels.") and type_name.endswith("VoidResult]"):
        return "channel write"
    return next((name for part, name in tasks.PRIMITIVES.items() if part in type_name.partition("[")[0]), "")


def _by_route(machines: Instances) -> Iterator[tuple[str, Numbers]]:
    """Their rows. The route is empty unless they are the loops of connections."""
    if not KESTREL_LOOP.fullmatch(machines.type.name):
        yield "", machines.rows
        return
    with reading_pages_once():
        routes = np.array(list(map(_route, machines.objects())), object)
    for route in set(routes):
        yield route, machines.rows[routes == route]


def _route(loop: ClrObject) -> str:
    with contextlib.suppress(FormatError):
        connection = loop.field(tasks.THIS_FIELD)
        return str(kestrel.route_of(connection)) if kestrel.ENDPOINT.of(connection) else NO_ROUTE
    return ""
