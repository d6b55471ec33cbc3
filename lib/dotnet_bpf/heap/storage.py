"""Snapshots on disk: a NumPy .npz file, which is a zip of plain arrays. Nothing in it is ever unpickled."""

from __future__ import annotations

import json
import zipfile
from dataclasses import astuple
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from dotnet_bpf.errors import FormatError
from dotnet_bpf.heap.graph import INDEX, Graph, Integers
from dotnet_bpf.heap.rows import TypeCount
from dotnet_bpf.heap.snapshot import (
    FIELD,
    MAX_FIELD_NAMES,
    MAX_HEAP_BYTES,
    MAX_ITEMS,
    Fields,
    Origin,
    Snapshot,
    checked_sizes,
)

MAGIC = b"PK"
FORMAT, VERSION = "dotnet-heapshot", 1
MAX_HEADER_BYTES = 256 << 20


def save(snapshot: Snapshot, file: BinaryIO) -> None:
    header = {"format": FORMAT, "version": VERSION, **snapshot.origin._asdict()}
    header |= {"type_names": snapshot.type_names, "root_names": snapshot.root_names}
    header |= {"field_names": snapshot.fields.names} if snapshot.fields else {}
    header |= {"warnings": list(snapshot.warnings)} if snapshot.warnings else {}
    header |= {"unreached": list(map(astuple, snapshot.unreached))} if snapshot.unreached else {}
    header |= {"assemblies": snapshot.assemblies, "own_assemblies": snapshot.own_assemblies}
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "types": snapshot.types,
        "sizes": snapshot.sizes,
        "reference_counts": np.diff(snapshot.references.starts),
        "references": snapshot.references.targets,
        "root_labels": snapshot.root_labels,
        "root_objects": snapshot.root_objects,
    }
    arrays |= {"reference_fields": snapshot.fields.of_reference} if snapshot.fields else {}
    # This is numpy.savez_compressed at the lowest level, which is several times faster and little larger.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values, allow_pickle=False)


def load(file: BinaryIO) -> Snapshot:
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_snapshot(archive)
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, json and numpy's header parser raise a dozen kinds between them
        raise FormatError(f"the snapshot is damaged ({error})") from None


def _read_snapshot(archive: zipfile.ZipFile) -> Snapshot:
    header = _read_header(archive)
    type_names, root_names = _names(header["type_names"]), _names(header["root_names"])
    types = _read_array(archive, "types", len(type_names))
    sizes = checked_sizes(_read_array(archive, "sizes", MAX_HEAP_BYTES))
    targets = _read_array(archive, "references", len(types))
    degrees = _read_array(archive, "reference_counts", len(targets) + 1)
    labels = _read_array(archive, "root_labels", len(root_names))
    roots = _read_array(archive, "root_objects", len(types))
    _require(0 < len(types) == len(sizes) == len(degrees) and len(labels) == len(roots), "its arrays differ in length")
    _require(degrees.sum() == len(targets), "its references do not add up")
    _require(len(types) + len(targets) + len(roots) <= MAX_ITEMS, "it is too large")
    origin = Origin(str(header["process"]), int(header["pid"]), int(header["time_ns"]))
    _require(0 <= origin.time_ns < 1 << 63, "its time is out of range")
    types, labels, roots = (values.astype(INDEX, copy=False) for values in (types, labels, roots))
    fields = _read_fields(archive, _names(header["field_names"]), len(targets)) if "field_names" in header else None
    graph = Graph.from_degrees(degrees, targets)
    unreached = [TypeCount(str(name), int(count), int(size)) for name, count, size in header.get("unreached", ())]
    warnings = _names(header.get("warnings", []))
    snapshot = Snapshot(origin, type_names, types, sizes, graph, root_names, labels, roots, fields, warnings, unreached)
    snapshot.assemblies = {name: str(assembly) for name, assembly in header.get("assemblies", {}).items()}
    snapshot.own_assemblies = {name: bool(is_own) for name, is_own in header.get("own_assemblies", {}).items()}
    return snapshot


def _read_fields(archive: zipfile.ZipFile, names: list[str], references: int) -> Fields:
    numbers = _read_array(archive, "reference_fields", len(names))
    _require(len(numbers) == references, "its arrays differ in length")
    _require(names[:1] == [""] and len(names) <= MAX_FIELD_NAMES, "its fields are out of order")
    return Fields(names, numbers.astype(FIELD, copy=False))


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    header = {}
    if "header.npy" in archive.namelist():
        header = json.loads(_read_array(archive, "header", 256, MAX_HEADER_BYTES).tobytes())
    if header.get("format") != FORMAT:
        raise FormatError("it is a zip file, but not a snapshot")
    if header["version"] != VERSION:
        raise FormatError(f"the snapshot has version {header['version']!r}, and this release reads version {VERSION}")
    return header


def _read_array(archive: zipfile.ZipFile, name: str, bound: int, max_length: int = MAX_ITEMS) -> Integers:
    """A row of integers from 0 up to `bound`. Memory is taken only for bytes that the file really holds."""
    with archive.open(f"{name}.npy") as member:
        _require(npy.read_magic(member) == (1, 0), f"{name} has an unknown encoding")
        shape, _, kind = npy.read_array_header_1_0(member)
        _require(kind.kind in "iu" and len(shape) == 1, f"{name} is no row of integers")
        _require(0 <= shape[0] <= max_length, f"{name} is too long")
        values: Integers = np.frombuffer(member.read(shape[0] * kind.itemsize), kind)
        _require(len(values) == shape[0] and not member.read(1), f"{name} has the wrong length")
    _require(not len(values) or (values.min() >= 0 and int(values.max()) < bound), f"{name} is out of range")
    return values


def _names(values: object) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(name, str) for name in values):
        raise FormatError("the snapshot is damaged (its names are not text)")
    return values


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(f"the snapshot is damaged ({problem})")
