import contextlib
import io
import json

import numpy as np
import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.heap import storage
from dotnet_bpf.heap.analysis import Analysis
from harness.damage import damaged_copies
from harness.heaps import snapshot_of

SNAPSHOT = snapshot_of([("Größe", 5 << 30, [1, 2]), ("B", 24, {"Owner": 0}), ("B", 24, [])], [("static Cache", 0)])


def saved():
    file = io.BytesIO()
    storage.save(SNAPSHOT, file)
    return file.getvalue()


def load_with(**arrays):
    file = io.BytesIO()
    np.savez(file, **{**np.load(io.BytesIO(saved())), **arrays})
    return storage.load(file)


def test_a_snapshot_comes_back_the_same_also_through_numpy():
    for loaded in storage.load(io.BytesIO(saved())), load_with():
        assert (loaded.origin, Analysis(loaded).types()) == (SNAPSHOT.origin, Analysis(SNAPSHOT).types())


def test_version_1_still_opens():
    """What the first release wrote. It must open for ever: add others beside it, and never change it."""
    header = b"""{"format": "dotnet-heapshot", "version": 1, "process": "App", "pid": 7, "time_ns": 1,
        "type_names": ["A", "B"], "root_names": ["static Cache"]}"""
    arrays = {"types": [0, 1, 1], "sizes": [40, 24, 24], "reference_counts": [2, 0, 0], "references": [1, 2]}
    file = io.BytesIO()
    np.savez_compressed(file, header=np.frombuffer(header, np.uint8), root_labels=[0], root_objects=[0], **arrays)
    loaded = storage.load(file)
    assert loaded.origin == ("App", 7, 1)
    rows = [(row.name, row.count, row.bytes, row.retained, row.root_path) for row in Analysis(loaded).types()]
    assert rows == [("B", 2, 48, 48, ("static Cache", "A")), ("A", 1, 40, 88, ("static Cache",))]


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with pytest.raises(FormatError, match="no row of integers"):
        load_with(sizes=np.array([Trap()]))
    assert not (tmp_path / "sprung").exists()


def test_a_later_version_is_refused_by_number():
    header = json.dumps({"format": "dotnet-heapshot", "version": 2}).encode()
    with pytest.raises(FormatError, match="has version 2"):
        load_with(header=np.frombuffer(header, np.uint8))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("references", [1, 2, 3]),
        ("references", [1, 2, -1]),
        ("reference_counts", [2, 1, 1]),
        ("types", [0, 0, 2]),
        ("sizes", [24, 24]),
        ("root_objects", [3]),
        ("reference_fields", [0, 0]),
        ("reference_fields", [0, 0, 99]),
        ("root_labels", [0, 0]),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(name, values):
    with pytest.raises(FormatError, match="damaged"):
        load_with(**{name: np.array(values)})


def test_damage_never_gives_another_heap():
    for data in damaged_copies(saved(), 500):
        with contextlib.suppress(FormatError):
            assert storage.load(io.BytesIO(data)).sizes.tolist() == SNAPSHOT.sizes.tolist()
