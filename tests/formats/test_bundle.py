import struct

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.bundle import MAX_INFLATED_BYTES, bundled_files, inflate
from harness.bundles import MARKER, bundle
from harness.damage import damaged_copies

FILES = {"App.dll": b"MZ" + bytes(range(200)) * 5, "App.deps.json": b"{}"}
HOST = struct.pack("<4s36xQ10xHH2x", b"\x7fELF", 104, 64, 1) + bytes(8) + MARKER + bytes(64)


def contents(data):
    return {file.path: file.open(data)[:] for file in bundled_files(data)}


@pytest.mark.parametrize("compressed", [False, True])
def test_the_files_come_out_as_they_went_in(compressed):
    assert contents(bundle(HOST, FILES, compressed)) == FILES


def test_other_files_hold_nothing():
    assert contents(HOST) == contents(HOST + b"signature") == contents(b"MZ" * 99) == {}


def test_a_bomb_is_not_inflated():
    with pytest.raises(FormatError, match="larger than"):
        inflate(b"", MAX_INFLATED_BYTES + 1)


def test_damage_is_refused_or_harmless():
    refused = 0
    for copy in damaged_copies(bundle(HOST, FILES, compressed=True), 1000):
        try:
            contents(copy)
        except FormatError:
            refused += 1
    assert refused > 100
