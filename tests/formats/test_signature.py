import contextlib
import random

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.ecma335.signature import Element, Type, parse_field, parse_method, read_type, skip_types


@pytest.mark.parametrize(("data", "value"), [("03", 3), ("8080", 0x80), ("ae57", 0x2E57), ("c0004000", 0x4000)])
def test_unsigned_numbers_of_ecma_335(data, value):
    assert BlobReader(bytes.fromhex(data)).unsigned() == value


@pytest.mark.parametrize(("data", "value"), [("06", 3), ("7b", -3), ("8001", -8192), ("c0000001", -(1 << 28))])
def test_signed_numbers_of_ecma_335(data, value):
    assert BlobReader(bytes.fromhex(data)).signed() == value


def test_a_generic_instance_method():
    # instance !!0 M<1>(valuetype TypeRef 2<string>, int32[,], modreq(TypeDef 1) uint8&)
    signature = parse_method(bytes.fromhex("30 01 03 1e00 15 1109 01 0e 14 08 02 00 02 0000 1f04 10 05"))
    assert signature[:3] == (True, 1, Type(Element.METHOD_PARAMETER))
    assert signature.parameters == (
        Type(Element.VALUE_TYPE, 0x01000002, (Type(Element.STRING),)),
        Type(Element.ARRAY, 0, (Type(Element.INT32),), 2),
        Type(Element.BY_REFERENCE, 0, (Type(Element.UINT8),)),
    )


@pytest.mark.parametrize(
    "blob", [b"", b"\x06\x77", b"\x06" + b"\x1d" * 5000 + b"\x08", b"\x06\x15\x12\x04\xdf\xff\xff\xff"]
)
def test_a_damaged_signature_is_refused(blob):
    with pytest.raises(FormatError):
        parse_field(blob)


def test_skipping_a_type_ends_where_reading_it_does():
    choose, compared = random.Random(1), 0
    pieces = [
        "08",
        "3e",
        "1d",
        "1204",
        "11a968",
        "15120402",
        "1511c000a16f01",
        "3f01",
        "1300",
        "1b000001",
        "1408010000",
    ]
    for _ in range(3000):
        data = bytes.fromhex("".join(choose.choices(pieces, k=8)))
        with contextlib.suppress(FormatError):
            read_type(reader := BlobReader(data))
            assert skip_types(data, 0, 1) == reader.position
            compared += 1
    assert compared > 2000
