import contextlib
import struct

import pytest

from dotnet_bpf.errors import Error
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.formats.type_name import readable_type
from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.capture.coreclr.dump import HeapDump
from dotnet_bpf.heap.snapshot import IncompleteSnapshot, Origin
from harness.damage import damaged_copies
from harness.nettraces import text


def batch(event, number, layout, *rows):
    return event, struct.pack("<II2x", number, len(rows)) + b"".join(struct.pack(layout, *row) for row in rows)


def types(*names):
    rows = (struct.pack("<QQIIx", n, 0, 0, 0) + text(name) + bytes(4) for n, name in enumerate(names, 1))
    return 15, struct.pack("<I2x", len(names)) + b"".join(rows)


EVENTS = {
    "later objects": batch(18, 1, "<4Q", (0x300, 30, 3, 0), (0x400, 40, 4, 0)),
    "objects": batch(18, 0, "<4Q", (0x100, 100, 1, 1), (0x200, 50, 2, 0)),
    "references": batch(19, 0, "<QI", (0x200, 0)),
    "dependents": batch(17, 0, "<3Q", (0x200, 0x300, 0), (0, 0, 0)),
    # A handle, a weak one, a pointer into an object's middle, and two to nothing.
    "roots": batch(16, 0, "<QBIQ", (0x100, 2, 0, 0), (0x300, 2, 2, 0), (0x410, 0, 4, 0), (0, 0, 0, 0), (8, 0, 4, 0)),
    "statics": (38, struct.pack("<I10x", 1) + struct.pack("<3QI", 0, 0x100, 1, 0) + text("<Cache>k__BackingField")),
    "types": types("List`1[Key[]]", "Key", "Value"),
}


def rows(events):
    dump = HeapDump()
    for event, payload in events:
        dump.take(TraceEvent("", event, 0, 1, 1, (), payload))
    snapshot = dump.snapshot(Origin(), lambda _, name: readable_type(name))
    return [(row.name, row.retained, row.root_path) for row in Analysis(snapshot).types()]


def test_batches_in_any_order_make_the_graph():
    assert rows(EVENTS.values()) == [
        ("List<Key[]>", 180, ("static Cache",)),
        ("Key", 80, ("static Cache", "List<Key[]>")),
        ("[type 0x4]", 40, ("stack",)),
        ("Value", 30, ("static Cache", "List<Key[]>", "Key")),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"objects": EVENTS["types"]},
        {"references": EVENTS["types"]},
        {"references": batch(19, 0, "<QI", (0x208, 0))},
        {"second walk": EVENTS["objects"]},
    ],
)
def test_a_gap_is_an_error_and_not_a_smaller_heap(change):
    with pytest.raises(IncompleteSnapshot):
        rows((EVENTS | change).values())


def test_damage_gives_an_error_or_a_heap():
    for name, (event, payload) in EVENTS.items():
        for damaged in damaged_copies(payload, 60):
            with contextlib.suppress(Error):
                assert rows((EVENTS | {name: (event, damaged)}).values())
