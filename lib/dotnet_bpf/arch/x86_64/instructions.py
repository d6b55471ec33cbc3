"""Decoding machine code: where a function returns, and where a uprobe may go."""

from __future__ import annotations

import itertools
import re
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from dotnet_bpf.arch.code import Exits, Flow, MemoryOperand, Slot, Store, has_cycle, leads_back
from dotnet_bpf.arch.x86_64.machine import WORD

MAX_CODE_BYTES = 1 << 20

LONGEST_INSTRUCTION = 15
PRECODE_BYTES = 16
FUNCTION_ENTRY_BYTES = 12
BREAKPOINT = bytes.fromhex("cc")  # what a uprobe puts in memory

CALL_COUNTER = bytes.fromhex("488b05f93f000066ff087406")  # how a call-counting stub begins; its jump comes next

_OSR_PROLOG = bytes.fromhex("488b450050")  # mov rax, [rbp]; push rax
_VECTOR_PREFIXES = (0xC4, 0xC5, 0x62)
_FUNCTION_ALIGNMENT = 16
# The end of a call through a register, or through memory at one: with no, a short or a long displacement.
_REGISTER_CALL = re.compile(
    rb"(?s)\xff(?:[\xd0-\xd7\x10-\x13\x16\x17]|[\x14\x50-\x57].|\x54..|[\x90-\x97]....|\x94.....)\Z"
)
_CALL, _JUMP, _CALL_THROUGH_SLOT, _JUMP_THROUGH_SLOT = b"\xe8", b"\xe9", b"\xff\x15", b"\xff\x25"
_MEMORY_OPERAND = re.compile(r"\[(?!r[sb]p)(r\w+)( [+-] (?:0x[0-9a-f]+|\d))?\]")
_PRECODE = re.compile(rb"(?s)(?:\xff\x25....)?\x4c\x8b\x15(....)")  # jmp [target]; mov r10, [MethodDesc]
_MAX_JUMP_STUBS = 3
_PIECE_BYTES = 4096
_BRANCH_TARGET, _PUSH_RBP = bytes.fromhex("f30f1efa"), bytes.fromhex("55")
_PADDING = ("int3", "nop")
_NO_FALL_THROUGH = ("ret", "jmp", "int3", "ud2")


class Instruction(NamedTuple):
    address: int
    size: int
    name: str
    operands: str

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def target(self) -> int | None:
        """Where a direct jump leads."""
        return int(self.operands, 0) if self.name[0] == "j" and self.operands[0].isdigit() else None


def function_extents(table: array[int], read: Callable[[int, int], bytes]) -> tuple[array[int], array[int]]:
    """Where each function of a ReadyToRun image's table begins and ends. `read` gives the image's bytes."""
    return table[0::3], table[1::3]


def inherits_frame(unwind_info: bytes) -> bool:
    """An on-stack replacement takes over a frame, so its unwind codes begin before its first instruction."""
    end = 4 + 2 * int.from_bytes(unwind_info[2:3], "little")
    return end > 4 and unwind_info[end - 2 : end] == b"\x00\x50"  # push rbp, at offset 0


def replaces_on_stack(code: bytes) -> bool:
    """Whether a body is an OSR version. It adopts a running call's frame, so entering it is no call."""
    return code.startswith(_OSR_PROLOG)


def keeps_frame_pointer(code: bytes) -> bool:
    """Whether a JIT body that begins so is a link in the chain of frame pointers. A uprobe may hide its first byte."""
    return code.startswith((_PUSH_RBP, _OSR_PROLOG, BREAKPOINT))


def flow_at(code: bytes, address: int) -> Flow | None:
    """Where a thread can go from the first instruction. None if the code starts with none."""
    for each in _decode(code[:LONGEST_INSTRUCTION], address):
        name, jumps = each.name, each.name == "jmp"
        falls_through = name not in (*_NO_FALL_THROUGH, "hlt")
        through_slot = jumps and "[rip" in each.operands
        return Flow(each.end, name == "ret", name == "call", falls_through, jumps, each.target, through_slot)
    return None


def is_plt_entry(code: bytes) -> bool:
    """Whether it is the usual `jmp *slot; push index; jmp first`."""
    return (code[:2], code[6:7], code[11:12]) == (_JUMP_THROUGH_SLOT, b"\x68", _JUMP)


def takes_uprobe(code: bytes) -> bool:
    """Whether a uprobe is safe here. Some kernels mistake a vector instruction for a jump, and skip it."""
    return bool(code) and code[0] not in _VECTOR_PREFIXES


def find_exits(code: bytes, address: int) -> Exits:
    """The exits of a managed body. Those of its exception handlers are left out, since they end no call."""
    instructions, complete = _main_body(code, address)
    if not _jumps_agree(instructions):
        return Exits(complete=False)
    inside = range(address + 1, address + len(code))
    return Exits(
        tuple(instruction.address for instruction in instructions if instruction.name == "ret"),
        any(_is_tail_call(instruction, inside) for instruction in instructions),
        complete,
    )


def may_loop(code: bytes, address: int) -> bool:
    """False only if a managed body certainly runs no instruction twice in one call."""
    instructions, complete = _main_body(code, address)
    if not (complete and _jumps_agree(instructions)):
        return True
    inside = range(address + 1, address + len(code))
    return any(_is_switch(each, inside) for each in instructions) or has_cycle(_successors(instructions))


def is_in_loop(code: bytes, address: int, site: int) -> bool:
    """Whether direct jumps can lead from the instruction at `site` back to it."""
    return leads_back(_successors(_main_body(code, address)[0]), site)


def only_reached_by_return(code: bytes, address: int, site: int) -> bool:
    """Whether `site` follows a call of one fixed method, and nothing else in the body leads there."""
    instructions = list(_decode(code, address))
    call = next((instruction for instruction in instructions if instruction.end == site), None)
    if call is None or call.name != "call" or not (call.operands[0].isdigit() or "[rip" in call.operands):
        return False
    inside = range(address + 1, address + len(code))
    for instruction in instructions:
        if _is_switch(instruction, inside) or site in (instruction.target, loaded_address(instruction)):
            return False
    return instructions[-1].end == inside.stop and _jumps_agree(instructions)


def call_targets(read: Callable[[int, int], bytes], return_address: int) -> list[int]:
    """Where the call before this address leads, and then each jump that stands there. `read` gives the memory.

    It is empty if the call goes through a register.
    """
    before = read(return_address - 7, 7)
    if len(before) < 7 or _REGISTER_CALL.search(before):
        return []
    target = return_address + int.from_bytes(before[-4:], "little", signed=True)
    if before[-6:-4] == _CALL_THROUGH_SLOT:
        target = int.from_bytes(read(target, 8), "little")
    elif before[-5:-4] != _CALL:
        return []
    targets = [target]
    for _ in range(_MAX_JUMP_STUBS):
        if read(target, len(CALL_COUNTER)) == CALL_COUNTER:
            target += len(CALL_COUNTER)
        stub = read(target, 6)
        if stub.startswith(_JUMP_THROUGH_SLOT):
            target = int.from_bytes(read(target + 6 + int.from_bytes(stub[2:], "little", signed=True), 8), "little")
        elif stub.startswith(_JUMP):
            target += 5 + int.from_bytes(stub[1:5], "little", signed=True)
        else:
            break
        targets.append(target)
    return targets


def precode_slot(code: bytes, address: int) -> int | None:
    """If this is a method's precode, from .NET 7 on: the address of the word that holds its MethodDesc."""
    found = _PRECODE.match(code)
    return address + found.end() + int.from_bytes(found[1], "little", signed=True) if found else None


def first_argument_slot(code: bytes, address: int) -> Slot | None:
    """Where a managed method with a frame pointer keeps its first argument, if its prolog stores that at all."""
    holders = {"rdi"}
    for each in _decode(code, address):
        into, _, source = each.operands.partition(", ")
        if each.name in ("call", "ret", "jmp"):
            break
        if each.name == "mov" and source in holders:
            if below := re.fullmatch(r"qword ptr \[rbp - (\w+)\]", into):
                return Slot(int(below[1], 0) + 2 * WORD, each.end)
            holders.add(into)
        elif each.name not in ("push", "cmp", "test"):
            holders.discard(into.replace("e", "r", 1) if into.startswith("e") else into)
    return None


def stores_of(number: int, code: bytes, address: int) -> list[Store]:
    """Where a managed body or one of its handlers writes this 32-bit constant, other than into its frame."""
    main_body = {each.address for each in _main_body(code, address)[0]}
    operands = re.compile(rf"dword ptr \[(?!r[bsi]p)\w+(?: \+ (0x\w+|\d))?\], {number & 0xFFFFFFFF:#x}")
    return [
        Store(int(found[1] or "0", 0), each.end, each.address not in main_body)
        for each in _decode(code, address)
        if each.name == "mov" and (found := operands.fullmatch(each.operands))
    ]


def native_epilog(code: bytes, address: int) -> dict[int, int]:
    """The first `ret` of a C function and the pops before it, each with the bytes that are yet to be popped.

    It is empty unless a function plainly starts here. Past that `ret`, where the function ends cannot be told.
    """
    if address % _FUNCTION_ALIGNMENT or not code.removeprefix(_BRANCH_TARGET).startswith(_PUSH_RBP):
        return {}
    instructions: list[Instruction] = []
    for instruction in _decode(code, address):
        instructions.append(instruction)
        if instruction.name == "ret" and _jumps_agree(instructions):
            pops = itertools.takewhile(lambda earlier: earlier.name == "pop", reversed(instructions[1:-1]))
            return {step.address: WORD * left for left, step in enumerate((instruction, *pops))}
    return {}


def first_loaded_address(code: bytes, address: int) -> int | None:
    """What the first `lea` relative to the instruction pointer computes."""
    return next(filter(None, map(loaded_address, _decode(code, address))), None)


def memory_operands(code: bytes, address: int) -> list[MemoryOperand]:
    """Those of a C function. Indexed ones and those in its frame are left out."""
    found, furthest = [], address
    for each in _decode(code, address):
        furthest = max(furthest, each.target or 0)
        if each.name == "int3" or (each.name == "ret" and furthest < each.end):
            break
        if operand := _MEMORY_OPERAND.search(each.operands):
            is_static, offset = operand[1] == "rip", int((operand[2] or "0").replace(" ", ""), 0)
            is_word_load = each.name in ("mov", "add") and ", qword ptr" in each.operands
            found.append(MemoryOperand(offset + each.end * is_static, is_static, each.name == "lea", is_word_load))
    return found


def first_constant_argument(code: bytes, address: int) -> int | None:
    """The first constant that a C function passes to another as its first argument."""
    moves = (each.operands.partition("edi, 0x") for each in _decode(code, address) if each.name == "mov")
    return next((int(digits, 16) for before, found, digits in moves if found and not before), None)


def decode_all(code: bytes, address: int) -> dict[int, Instruction]:
    """The instructions by their addresses. A byte that starts none is skipped."""
    found: dict[int, Instruction] = {}
    at = 0
    while at < len(code):
        piece = {each.address: each for each in _decode(code[at : at + _PIECE_BYTES], address + at)}
        found |= piece
        at = next(reversed(piece.values())).end - address if piece else at + 1
    return found


def is_padding(instruction: Instruction) -> bool:
    return instruction.name in _PADDING or instruction.operands == "ax, ax"


def _main_body(code: bytes, address: int) -> tuple[list[Instruction], bool]:
    """The instructions up to the first handler, which shows as a prolog that nothing leads to."""
    instructions: list[Instruction] = []
    targets: set[int | None] = set()
    reachable = True
    for instruction in _decode(code, address):
        reachable = reachable or instruction.address in targets
        if not reachable and is_prolog(instruction):
            return instructions, True
        instructions.append(instruction)
        targets.add(instruction.target)
        if instruction.name in _NO_FALL_THROUGH:
            reachable = False
        elif instruction.name not in _PADDING:
            reachable = True
    return instructions, bool(instructions) and instructions[-1].end == address + len(code)


def _successors(instructions: list[Instruction]) -> dict[int, list[int]]:
    following = ((each, None if each.name in _NO_FALL_THROUGH else each.end) for each in instructions)
    return {each.address: [at for at in (each.target, end) if at is not None] for each, end in following}


def _jumps_agree(instructions: list[Instruction]) -> bool:
    """A jump into the middle of an instruction shows that the decoder has lost step."""
    if not instructions:
        return False
    starts = {instruction.address for instruction in instructions}
    decoded = range(instructions[0].address, instructions[-1].end)
    targets = (instruction.target for instruction in instructions)
    return all(target in starts for target in targets if target is not None and target in decoded)


def is_prolog(instruction: Instruction) -> bool:
    return instruction.name == "push" or (instruction.name == "sub" and instruction.operands.startswith("rsp,"))


def _is_tail_call(instruction: Instruction, inside: range) -> bool:
    if instruction.name != "jmp":
        return False
    if instruction.target is not None:
        return instruction.target not in inside
    # A switch jumps through a register with no prefix, or with the one that r8 to r15 need.
    return "[" in instruction.operands or instruction.size > 2 + instruction.operands[1].isdigit()


def _is_switch(instruction: Instruction, inside: range) -> bool:
    return instruction.name == "jmp" and instruction.target is None and not _is_tail_call(instruction, inside)


def loaded_address(instruction: Instruction) -> int | None:
    _, relative, distance = instruction.operands.partition("[rip")
    if instruction.name != "lea" or not relative:
        return None
    return instruction.end + int(distance.rstrip("]").replace(" ", "") or "0", 0)


def _decode(code: bytes, address: int) -> Iterator[Instruction]:
    """The instructions, up to the first bytes that are none."""
    for start, size, name, operands in decoder().disasm_lite(code[:MAX_CODE_BYTES], address):
        yield Instruction(start, size, name.rpartition(" ")[2], operands)


@cache
def decoder() -> Any:
    import capstone

    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
