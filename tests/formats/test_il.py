import contextlib
import random

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.il import Mention, mentions


def test_calls_and_delegates_are_found_and_operands_are_not_mistaken_for_them():
    # ldc.i4 0x28; switch (2 targets); call; pop; ldftn; callvirt; stloc.0; br.s +0; ldloc.0; ret
    code = bytes.fromhex("2028000000 45020000002800000028000000 2801000006 26 fe0602000006 6f0300000a 0a 2b00 06 2a")
    assert list(mentions(code)) == [
        Mention(0x06000001, called=True, in_tail_position=False),
        Mention(0x06000002, called=False, in_tail_position=False),
        Mention(0x0A000003, called=True, in_tail_position=True),
    ]


def test_random_bytes_raise_only_format_errors():
    generator = random.Random(11)
    found = 0
    for _ in range(3000):
        with contextlib.suppress(FormatError):
            found += len(list(mentions(generator.randbytes(generator.randint(0, 60)))))
    assert found
