import contextlib
import gzip
import io

import pytest

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.mlpd.container import Log
from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.capture.mono_log import HeapLog
from dotnet_bpf.heap.snapshot import IncompleteSnapshot
from dotnet_bpf.heap.sources import read_snapshot
from harness.damage import damaged_copies
from harness.mono_log import (
    HEAP_BEGIN,
    HEAP_END,
    buffer,
    event,
    header,
    heap_object,
    pointer,
    root_range,
    roots,
    type_definition,
)

ARRAY, ITEM, OWNER = 0x5500_0000_0100, 0x5500_0999_0000, 0x300
A, B, C, D = 0x7F00_0000_0000, 0x7F00_0000_8000, 0x7FFF_0000_0000, 0x1000  # below, at and above the base
DEFINITIONS = buffer(
    *(type_definition(ARRAY, "Item[]"), type_definition(ITEM, "Item"), type_definition(OWNER, "Shop")),
    *(root_range(0x8000, 64, 1), event(0x56, pointer(0x8000)), root_range(0x8010, 16, 3, OWNER)),
    thread=2,
)
FIRST = buffer(event(0x0A, b"\0", elapsed=1000), HEAP_BEGIN, heap_object(B, ITEM, 24), HEAP_END)
SECOND_START = buffer(
    event(0x0A, b"\0", elapsed=2000),
    roots((0x8018, C)),  # of an ordinary collection
    *(HEAP_BEGIN, roots((0x8018, A), (1, D)), heap_object(A, ARRAY, 300, B)),
)
SECOND_END = buffer(
    heap_object(A, ARRAY, 0, C),
    event(0x0A, b"\0", elapsed=2**64 - 5),
    *(heap_object(address, ITEM, 24) for address in (B, C, D)),
    HEAP_END,
)
LOG = header() + FIRST + SECOND_START + SECOND_END + DEFINITIONS


def rows(data, wanted=None):
    log = HeapLog(Log(io.BytesIO(data)), wanted)
    log.read()
    return [(row.name, row.count, row.bytes, row.retained, row.root_path) for row in Analysis(log.snapshot()).types()]


def test_the_last_shot_is_read_with_its_roots():
    assert rows(LOG) == [("Item[]", 1, 300, 348, ("static Shop",)), ("Item", 3, 72, 72, ("static Shop", "Item[]"))]


def test_an_earlier_shot_can_be_chosen():
    assert rows(LOG, 1) == [("Item", 1, 24, 24, ("[no root]",))]
    with pytest.raises(Error, match="last heapshot is number 2"):
        rows(LOG, 3)


def test_a_log_is_followed_as_it_grows(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as writer, open(tmp_path / "log", "rb") as reader:
        writer.write(header())
        log = HeapLog(Log(reader))
        for start in range(len(header()), len(LOG), 7):
            writer.write(LOG[start : start + 7])
            log.read()
    assert log.snapshot().sizes.tolist() == [300, 24, 24, 24]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_shot_that_is_cut_short_is_an_error(tmp_path, pack):
    path = tmp_path / "cut.mlpd"
    path.write_bytes(pack(header() + FIRST + SECOND_START + SECOND_END)[:-14])
    with pytest.raises(IncompleteSnapshot, match="--shot 1"):
        read_snapshot(str(path))
    assert len(read_snapshot(str(path), 1).sizes) == 1


def test_a_missing_object_is_an_error():
    with pytest.raises(IncompleteSnapshot, match="1 references lead to objects"):
        rows(header() + buffer(HEAP_BEGIN, heap_object(A, ARRAY, 32, B), HEAP_END))


def test_other_logs_are_refused():
    with pytest.raises(FormatError, match="data version 4"):
        rows(header(version=4))
    with pytest.raises(Error, match="no heapshot"):
        rows(header() + DEFINITIONS)


def test_damage_gives_an_error_or_a_heap():
    for data in damaged_copies(LOG, 600):
        with contextlib.suppress(Error):
            assert rows(data)
