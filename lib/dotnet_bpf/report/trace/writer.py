"""A profile that is yet to be symbolized, as a Chrome trace."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from dotnet_bpf.analysis.grouping import Grouping
from dotnet_bpf.formats.chrome_trace.additions import KEY, Additions, Location, write_additions
from dotnet_bpf.formats.chrome_trace.maps import write_regions
from dotnet_bpf.formats.chrome_trace.recording import RawRecording
from dotnet_bpf.model import Unit

_UNKNOWN_TYPE = 0


class _Node(NamedTuple):
    pid: int
    parent: int  # 0 at the root
    place: int


def write_trace(raw: RawRecording, grouping: Grouping) -> bytes:
    tree = _Tree()
    samples: list[dict[str, Any]] = []
    heaps: defaultdict[int, Counter[tuple[int, bool]]] = defaultdict(Counter)
    for (_, stack, weight, _, labels), places in raw.samples:
        node = tree.add(stack.pid, [*places, *(Location(frame=root) for root in grouping.roots(labels))])
        sample = {"name": raw.recording.event, **_where(stack.pid), "ts": stack.time_ns // 1000}
        samples.append(sample | {"sf": node, "weight": weight, "ending": stack.ending.name.lower()})
        if raw.recording.unit is Unit.BYTES:
            heaps[stack.pid][node, bool(stack.leaf)] += weight
    events = []
    dumps: list[tuple[int, str, dict[str, Any]]] = []
    for identifier, dump in raw.dumps.items():
        names = ("process_name", "thread_name")
        events += [{"ph": "M", "name": name, **_where(dump.pid), "args": {"name": dump.name}} for name in names]
        dumps.append((dump.pid, identifier, write_regions(dump.regions)))
    for pid, sizes in heaps.items():
        latest = next((dump for owner, dump, _ in reversed(dumps) if owner == pid), "0x0")
        dumps.append((pid, latest, {"heaps_v2": tree.heap_dump(raw.recording.event, sizes)}))
    events += [_dump_event(*dump, time_us=samples[-1]["ts"]) for dump in dumps]
    additions = Additions(raw.recording, list(tree.places), raw.signatures, raw.lines, raw.own_assemblies)
    trace = {"traceEvents": events, "stackFrames": tree.stack_frames(), "samples": samples}
    return trace_json(trace | {"metadata": {KEY: write_additions(additions)}}).encode()


def trace_json(trace: dict[str, Any]) -> str:
    return json.dumps(trace, separators=(",", ":")) + "\n"


def _dump_event(pid: int, identifier: str, content: dict[str, Any], time_us: int) -> dict[str, Any]:
    """Events with one id are parts of one memory dump."""
    event = {"ph": "v", "name": "periodic_interval", "cat": "disabled-by-default-memory-infra", "id": identifier}
    return event | _where(pid) | {"ts": time_us, "args": {"dumps": {"level_of_detail": "detailed", **content}}}


def _where(pid: int) -> dict[str, Any]:
    """Threads are kept apart by a label at the root, so all of a process's samples go to one."""
    return {"pid": pid, "tid": pid}


class _Tree:
    """The stacks, sharing their callers. Nodes count from 1, and a parent comes before its children."""

    def __init__(self) -> None:
        self.places: dict[Location, int] = {}
        self._names: list[str] = []
        self._ids: dict[tuple[int, int, int], int] = {}
        self._nodes = [_Node(0, 0, 0)]

    def add(self, pid: int, stack: list[Location]) -> int:
        parent = 0
        for place in reversed(stack):
            number = self.places.setdefault(place, len(self.places))
            if number == len(self._names):
                name = place.frame.name if place.frame and place.address is None else f"pc:{place.address:x}"
                self._names.append(name)
            key = pid, parent, number
            if key not in self._ids:
                self._ids[key] = len(self._nodes)
                self._nodes.append(_Node(*key))
            parent = self._ids[key]
        return parent

    def stack_frames(self) -> dict[str, Any]:
        return {
            str(number): {"name": self._names[node.place], "place": node.place} | _parent(str(node.parent or ""))
            for number, node in enumerate(self._nodes)
            if number
        }

    def heap_dump(self, allocator: str, sizes: Counter[tuple[int, bool]]) -> dict[str, Any]:
        """From bytes by (leaf, whether it is a type's name). A string's id is its place's number plus one."""
        types = [self._nodes[leaf].place + 1 if is_type else _UNKNOWN_TYPE for leaf, is_type in sizes]
        leaves = [self._nodes[leaf].parent or leaf if is_type else leaf for leaf, is_type in sizes]
        nodes: dict[int, _Node] = {}
        for number in leaves:
            while number and number not in nodes:
                nodes[number] = self._nodes[number]
                number = nodes[number].parent
        used = sorted({*types, *(node.place + 1 for node in nodes.values())})
        maps = {
            "strings": [{"id": sid, "string": self._names[sid - 1] if sid else "[unknown]"} for sid in used],
            "nodes": [
                {"id": n, "name_sid": node.place + 1} | _parent(node.parent) for n, node in sorted(nodes.items())
            ],
            "types": [{"id": sid, "name_sid": sid} for sid in sorted(set(types))],
        }
        # Objects are not counted, and the format demands the column.
        columns = {"nodes": leaves, "types": types, "counts": [0] * len(sizes), "sizes": list(sizes.values())}
        return {"version": 1, "maps": maps, "allocators": {allocator: columns}}


def _parent(identifier: str | int) -> dict[str, Any]:
    return {"parent": identifier} if identifier else {}
