import contextlib
import random

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.il import TailCall, tail_calls


def test_only_the_last_calls_are_found_and_operands_are_not_mistaken_for_them():
    # ldc.i4 0x28; switch (2 targets); call; pop; ldftn; callvirt; stloc.0; br.s +0; ldloc.0; ret
    code = bytes.fromhex("2028000000 45020000002800000028000000 2801000006 26 fe0602000006 6f0300000a 0a 2b00 06 2a")
    assert list(tail_calls(code)) == [TailCall(0x0A000003, explicit=False, virtual=True)]


def test_a_jump_that_the_il_asks_for_is_explicit():
    # tail. call; ret; calli; ret; jmp
    code = bytes.fromhex("fe14 2801000006 2a 2901000011 2a 2702000006")
    assert list(tail_calls(code)) == [(0x06000001, True, False), (0, False, False), (0x06000002, True, False)]


def test_random_bytes_raise_only_format_errors():
    generator = random.Random(11)
    found = 0
    for _ in range(3000):
        with contextlib.suppress(FormatError):
            found += len(list(tail_calls(generator.randbytes(generator.randint(0, 60)))))
    assert found
