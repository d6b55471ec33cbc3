import importlib
import random

import capstone
import pytest

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.arch import cfi
from dotnet_bpf.arch.aarch64 import derived_rules, encoding, instructions, references
from dotnet_bpf.arch.aarch64.cfi_rules import rule_for
from dotnet_bpf.arch.aarch64.convention import locate
from dotnet_bpf.arch.code import Exits, Passed, Slot, Store
from dotnet_bpf.formats.elf.eh_frame import rows, rules
from dotnet_bpf.formats.elf.file import Elf
from harness import arm64
from harness.elves import rows_of, rule_at

AT, NOP = 0x1000, 0xD503201F
PUSH, SET_FP, POP, RET = "a9bf7bfd", "910003fd", "a8c17bfd", "d65f03c0"  # of the frame's record
FAR_JUMP, FAR_CALL, JUMP_TO_X1, CALL_X1 = "14000400", "94000400", "d61f0020", "d63f0020"  # 0x1000 ahead
SLOT_TO_X1 = "d000000b 9100416b f9400161"  # adrp x11, two pages ahead; add x11, x11, 16; ldr x1, [x11]
SKIP_IF_ZERO, BACK_UNLESS_ZERO, DECREMENT = "b4000040", "b5ffffe0", "d1000400"  # by one instruction, on x0


def code(*words):
    return b"".join(bytes.fromhex(word)[::-1] for word in " ".join(words).split())


def exits(*words):
    return instructions.find_exits(code(*words), AT)


def test_random_instructions_are_decoded_as_capstone_does():
    decoder, chance = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM), random.Random(1)
    decoder.detail, jumps, accesses = True, 0, 0
    for word in (chance.getrandbits(32) for _ in range(30_000)):
        for theirs in decoder.disasm(word.to_bytes(4, "little"), 1 << 32):
            is_jump = theirs.mnemonic.partition(".")[0] in ("b", "bc", "cbz", "cbnz", "tbz", "tbnz")
            assert encoding.jump_target(word, 1 << 32) == (theirs.operands[-1].imm if is_jump else None)
            jumps += is_jump
            if (ours := encoding.access(word)) and theirs.mnemonic.startswith(("ld", "st")):
                place = next(each.mem for each in theirs.operands if each.type == capstone.CS_OP_MEM)
                assert (ours.is_load, ours.offset) == (theirs.mnemonic[0] == "l", place.disp), theirs
                accesses += 1
    assert jumps > 500 and accesses > 500


def test_a_handlers_ret_is_no_exit():
    assert exits(PUSH, SET_FP, "b4000060", POP, RET, POP, RET, PUSH, POP, RET) == Exits((AT + 16, AT + 24))


def test_tail_calls_are_told_from_switches():
    assert exits(PUSH, POP, FAR_JUMP) == exits(PUSH, POP, JUMP_TO_X1) == Exits((), tail_calls=True)
    assert exits(PUSH, JUMP_TO_X1, POP, RET) == Exits((AT + 12,))
    assert exits() == Exits(complete=False)


def test_a_backward_jump_or_a_switch_may_loop():
    bodies = (SKIP_IF_ZERO, DECREMENT, RET), (DECREMENT, BACK_UNLESS_ZERO, RET), (JUMP_TO_X1, RET)
    assert [instructions.may_loop(code(*body), AT) for body in bodies] == [False, True, True]


@pytest.mark.parametrize(
    ("before", "is_suitable"),
    [([FAR_CALL], True), ([SLOT_TO_X1, CALL_X1], True), ([CALL_X1], False), ([SKIP_IF_ZERO, FAR_CALL], False)],
)
def test_a_return_site_must_follow_a_fixed_call_and_be_no_jump_target(before, is_suitable):
    assert instructions.only_reached_by_return(code(*before, RET), AT, AT + len(code(*before))) == is_suitable


def test_a_call_is_followed_through_its_slot_and_a_precode():
    memory, precode, body = bytearray(0x10000), 0x4000, 0x9000
    memory[AT : AT + 16] = code(SLOT_TO_X1, CALL_X1)
    memory[precode : precode + 12] = code("5802000b d61f0160 5802000c")  # ldr x11; br x11; ldr x12, from 0x4000 ahead
    memory[0x3010:0x3018], memory[0x8000:0x8008] = (each.to_bytes(8, "little") for each in (precode, body))
    assert instructions.call_targets(lambda at, size: bytes(memory[at : at + size]), AT + 16) == [precode, body]
    assert instructions.precode_slot(bytes(memory[precode:]), precode) == 0x8008


def test_the_first_argument_is_followed_to_its_slot():
    # sub sp, 96; stp x29, x30, [sp, 16]; add x29, sp, 16; mov x19, x0; mov x0, 0; str x0, [x29, 24]; str x19, [x29, 40]
    prolog = code("d10183ff a9017bfd 910043fd aa0003f3 aa1f03e0 f9000fa0 f90017b3")
    assert instructions.first_argument_slot(prolog, AT) == Slot(16 - 40, AT + 28, 80)
    assert instructions.first_argument_slot(prolog[:-4], AT) is None


def test_a_constant_is_found_where_it_is_stored_outside_the_frame():
    # mov w1, -2; str w1, [x0, 8]; str w1, [x29, 8]; mov w1, 3; str w1, [x0, 8]
    body = code("12800021 b9000801 b9000ba1 52800061 b9000801", RET, PUSH, "12800021 b9000801")
    assert instructions.stores_of(-2, body, AT) == [Store(8, AT + 8, False), Store(8, AT + 36, True)]


def test_references():
    body = code(SLOT_TO_X1, FAR_CALL, FAR_JUMP)
    assert list(references.loaded_addresses(body, AT)) == [(AT, 0x3010)]
    assert [*references.calls(body, AT), *references.far_jumps(body, AT)] == [(AT + 12, 0x200C), (AT + 16, 0x2010)]


@pytest.mark.parametrize(
    ("frame", "kind", "words", "saved"),
    [
        ((31, 32, cfi.UNCHANGED, cfi.UNCHANGED), RuleKind.FRAMELESS, 4, 0),
        ((31, 48, -48, -40), RuleKind.SP, 6, 5),
        ((31, 16, cfi.UNCHANGED, -16), RuleKind.LINK_SAVED, 2, 2),
        ((29, 64, -64, -56), RuleKind.BP, 8, 0),
        ((31, 4096, -4096, -4088), RuleKind.FRAMED, 0, 0),
        ((31, 48, -16, -40), RuleKind.UNKNOWN, 0, 0),
        ((9, 16, -16, -8), RuleKind.UNKNOWN, 0, 0),
    ],
)
def test_unwind_rules(frame, kind, words, saved):
    assert rule_for(cfi.Frame(*frame)) == kind | saved << 4 | words << 12


def test_once_a_struct_has_not_fitted_no_integer_does():
    long, pair, large, doubles = Passed(8, [False]), Passed(16, [False] * 2), Passed(40, []), Passed(24, [True] * 3)
    places = list(locate([doubles, large, *[long] * 5, pair, large, long], hidden=1))
    assert places[1] == (Storage.REGISTER, 1)
    assert places[7:] == [(Storage.STACK, 0), (Storage.STACK, 16), (Storage.STACK, 24)]
    assert list(locate([*[doubles] * 3, long], hidden=0))[2:] == [(Storage.STACK, 0), (Storage.REGISTER, 0)]


@pytest.fixture
def as_on_arm64(monkeypatch):
    if not arm64.ROOT.exists():
        pytest.skip("the root for arm64 is not installed")
    for module, names in (rules, ["cfi_rules"]), (rows, ["machine", "instructions", "derived_rules"]):
        for name in names:
            monkeypatch.setattr(module, name, importlib.import_module(f"dotnet_bpf.arch.aarch64.{name}"))
    monkeypatch.setattr(rules, "_BP", encoding.FP)


def test_derived_rules_are_the_compilers(as_on_arm64):
    library = (arm64.ROOT / "usr/lib/aarch64-linux-gnu/libz.so.1").read_bytes()
    elf, theirs = Elf(library), rows_of(library)
    text = elf.section(".text")
    functions = [address for table in elf.symbol_tables() for address, _, _ in table.functions()]
    ours = derived_rules.derive(elf.content(text), text.address, functions, []).rules
    words = encoding.by_address(elf.content(text), text.address)
    pairs = [(rule_at(ours, at), rule_at(theirs, at)) for at, word in words.items() if word != NOP]
    # The compiler goes on counting from sp after it has set x29, and that is the same place.
    wrong = [
        (mine, its)
        for mine, its in pairs
        if its and mine != its and (mine & 15, its & 15, mine >> 12) != (RuleKind.BP, RuleKind.SP, (its >> 4 & 255) + 1)
    ]
    assert len(pairs) > 10_000 and len(wrong) < 0.001 * len(pairs)


def test_a_programs_start_and_a_signals_return_are_recognized(as_on_arm64):
    host = (arm64.RUNTIME / "singlefilehost").read_bytes()
    entry = Elf(host).offset_of(Elf(host).entry)
    assert derived_rules.startup_size(host[entry : entry + 64]) == 52
    assert derived_rules.startup_size(code(PUSH, FAR_CALL)) == 0
    found = derived_rules.derive(code(RET, "d2801168 d4000001"), AT, [AT], [])
    assert found.rules == [(AT, RuleKind.FRAMELESS), (AT + 3, RuleKind.SIGNAL)]
