import struct

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace import clr_events
from dotnet_bpf.model import Tier
from harness.nettraces import text

METHOD = (
    struct.pack("<QQQIII", 1, 2, 0x7000, 0x40, 0x06000003, 8 | 5 << 7) + text("A.B") + text("Größe") + text("void  ()")
)
IL_MAP = struct.pack("<QQBH4i4I", 1, 0, 0, 4, -2, 9, 2, -3, 0, 30, 10, 50)
MODULE = struct.pack("<QQII", 2, 3, 0, 0) + text("/app/A.dll")
ASSEMBLY = struct.pack("<QQQI", 3, 0, 0, 0) + text("My, App, Version=1.0.0.0, Culture=neutral")


def test_fields():
    method = clr_events.parse_method(METHOD)
    assert (method.start, method.size, method.tier) == (0x7000, 0x40, Tier.OSR)
    assert method._replace(flags=0).tier is Tier.READY_TO_RUN
    assert clr_events.parse_method_names(METHOD + b"later fields") == ["A.B", "Größe", "void  ()"]
    assert clr_events.parse_module(MODULE) == (2, 3, "/app/A.dll")
    assert clr_events.parse_assembly(ASSEMBLY) == (3, "My, App")


def test_the_prolog_and_epilog_go_to_the_nearest_instruction():
    assert list(map(clr_events.parse_il_map(IL_MAP).il_offset, (0, 10, 29, 30, 60))) == [2, 2, 2, 9, 9]


@pytest.mark.parametrize(
    ("parse", "payload"),
    [
        (clr_events.parse_method, METHOD[:36]),
        (clr_events.parse_method_names, METHOD),
        (clr_events.parse_il_map, IL_MAP),
        (clr_events.parse_module, MODULE),
        (clr_events.parse_assembly, ASSEMBLY),
    ],
)
def test_every_truncation_is_refused(parse, payload):
    for size in range(len(payload)):
        with pytest.raises(FormatError):
            parse(payload[:size])
