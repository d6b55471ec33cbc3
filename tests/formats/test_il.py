import contextlib
import random

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.il import CallKind, TailCall, call_sites, has_loop, tail_calls


def test_only_the_last_calls_are_found_and_operands_are_not_mistaken_for_them():
    # ldc.i4 0x28; switch (2 targets); call; pop; ldftn; callvirt; stloc.0; br.s +0; ldloc.0; ret
    code = bytes.fromhex("2028000000 45020000002800000028000000 2801000006 26 fe0602000006 6f0300000a 0a 2b00 06 2a")
    assert list(tail_calls(code)) == [TailCall(0x0A000003, explicit=False, virtual=True)]


def test_a_jump_that_the_il_asks_for_is_explicit():
    # tail. call; ret; calli; ret; jmp
    code = bytes.fromhex("fe14 2801000006 2a 2901000011 2a 2702000006")
    assert list(tail_calls(code)) == [(0x06000001, True, False), (0, False, False), (0x06000002, True, False)]


def test_call_sites_and_loops():
    # ldc.i8; switch (1 target); call; constrained. callvirt; newobj; box; ldftn; br.s -2
    code = bytes.fromhex(
        "212828282828282828 450100000028000000 2801000006 fe1601000001 6f0200000a 7303000006"
        "8c01000001 fe0604000006 2bfe"
    )
    assert list(call_sites(code)) == [
        (18, CallKind.DIRECT, 0x06000001),
        (29, CallKind.CONSTRAINED, 0x0A000002),
        (34, CallKind.CONSTRUCTOR, 0x06000003),
        (39, CallKind.ALLOCATION, 0),
    ]
    assert (has_loop(code), has_loop(code[:-1] + b"\0")) == (True, False)


def test_random_bytes_raise_only_format_errors():
    generator = random.Random(11)
    found = 0
    for _ in range(3000):
        with contextlib.suppress(FormatError):
            code = generator.randbytes(generator.randint(0, 60))
            found += len(list(call_sites(code))) + has_loop(code) + len(list(tail_calls(code)))
    assert found
