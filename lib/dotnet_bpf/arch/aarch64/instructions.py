"""Decoding machine code: where a function returns, and where a uprobe may go. x86_64's module explains each."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator

from dotnet_bpf.arch.aarch64 import encoding
from dotnet_bpf.arch.aarch64.encoding import FP, LINK, SP
from dotnet_bpf.arch.aarch64.machine import WORD
from dotnet_bpf.arch.code import Exits, Flow, MemoryOperand, Slot, Store, has_cycle, leads_back

MAX_CODE_BYTES = 1 << 20

LONGEST_INSTRUCTION = 4
PRECODE_BYTES = 16
BREAKPOINT = bytes.fromhex("a00020d4")  # what a uprobe puts in memory

CALL_COUNTER = bytes.fromhex("2a0140794a050071")  # in a call-counting stub, after its first instruction
FUNCTION_ENTRY_BYTES = 8

_COUNTER_JUMP_AT = 20
_MAX_JUMP_STUBS = 3
_MAX_CALL_SETUP = 8  # the instructions that may work out where a call leads
_MAX_EPILOG = 12
_METHOD_DESC_REGISTER = 12
_LENGTH_BITS = 0x3FFFF


def function_extents(table: array[int], read: Callable[[int, int], bytes]) -> tuple[array[int], array[int]]:
    """An entry has no end. The length is in its unwind data."""
    begins, unwinds = table[0::2], table[1::2]
    lengths = {at: 4 * (int.from_bytes(read(at, 4), "little") & _LENGTH_BITS) for at in set(unwinds)}
    return begins, array("I", [min(begin + lengths[at], 0xFFFFFFFF) for begin, at in zip(begins, unwinds, strict=True)])


def replaces_on_stack(code: bytes) -> bool:
    """An OSR version has an ordinary prolog here, so only the runtime tells."""
    return False


def inherits_frame(unwind_info: bytes) -> bool:
    return False


def keeps_frame_pointer(code: bytes) -> bool:
    return True


def flow_at(code: bytes, address: int) -> Flow | None:
    for word in encoding.words(code[:4]):
        jumps = encoding.is_direct_jump(word) or encoding.is_register_jump(word)
        returns, calls, target = encoding.is_return(word), encoding.is_call(word), encoding.jump_target(word, address)
        return Flow(address + 4, returns, calls, encoding.falls_through(word), jumps, target, False)
    return None


def is_plt_entry(code: bytes) -> bool:
    return True


def takes_uprobe(code: bytes) -> bool:
    return bool(code)


def find_exits(code: bytes, address: int) -> Exits:
    body = _main_body(code, address)
    inside = range(address + 1, address + len(code))
    return Exits(
        tuple(at for at, word in body.items() if encoding.is_return(word)),
        any(_is_tail_call(body, at, inside) for at in body),
        bool(body) and len(code) < MAX_CODE_BYTES,
    )


def may_loop(code: bytes, address: int) -> bool:
    body = _main_body(code, address)
    if not body or len(code) >= MAX_CODE_BYTES or _has_switch(body, range(address + 1, address + len(code))):
        return True
    return has_cycle(_successors(body))


def is_in_loop(code: bytes, address: int, site: int) -> bool:
    return leads_back(_successors(_main_body(code, address)), site)


def only_reached_by_return(code: bytes, address: int, site: int) -> bool:
    every = _by_address(code, address)
    if site - 4 not in every or not _called(code[: site - address], site, lambda slot: slot):
        return False
    is_named = any(site in (encoding.jump_target(w, at), encoding.relative_address(w, at)) for at, w in every.items())
    return not (is_named or _has_switch(every, range(address + 1, address + len(code))))


def call_targets(read: Callable[[int, int], bytes], return_address: int) -> list[int]:
    def word_at(address: int) -> int:
        return int.from_bytes(read(address, WORD), "little")

    before = read(return_address - 4 * _MAX_CALL_SETUP, 4 * _MAX_CALL_SETUP)
    target = _called(before, return_address, word_at) if len(before) == 4 * _MAX_CALL_SETUP else None
    if not target:
        return []
    targets = [target]
    for _ in range(_MAX_JUMP_STUBS):
        if read(target + 4, len(CALL_COUNTER)) == CALL_COUNTER:
            target += _COUNTER_JUMP_AT
        first, second = encoding.words(read(target, 8).ljust(8, b"\0"))
        slot = encoding.literal_address(first, target)
        if slot and encoding.is_register_jump(second) and second >> 5 & 31 == first & 31:
            target = word_at(slot)
        elif encoding.is_direct_jump(first):
            target = encoding.far_target(first, target)
        else:
            break
        targets.append(target)
    return targets


def precode_slot(code: bytes, address: int) -> int | None:
    loads = [(encoding.literal_address(w, at), w & 31) for at, w in _by_address(code[:PRECODE_BYTES], address).items()]
    if not loads or loads[0][0] is None:
        return None
    return next((slot for slot, register in loads if slot and register == _METHOD_DESC_REGISTER), None)


def first_argument_slot(code: bytes, address: int) -> Slot | None:
    """The frame's record may lie anywhere in it, so the place is given as if that were at its top."""
    holders, sp, entry_above_bp = {0}, 0, 0
    for at, word in _by_address(code, address).items():
        if encoding.is_call(word) or not encoding.falls_through(word):
            break
        found, added = encoding.access(word), encoding.addition(word)
        if found and not found.is_load and found.base == FP and found.size == WORD:
            for index, register in enumerate(found.registers):
                if register in holders:
                    return Slot(2 * WORD - found.offset - WORD * index, at + 4, entry_above_bp)
        if found and found.base == SP:
            sp += found.moves_base
        elif added and added[0] == SP and word & 31 == SP:
            sp += added[1]
        elif added and added[0] == SP and word & 31 == FP:
            entry_above_bp = -sp - added[1]
        if encoding.moved_register(word) in holders:
            holders.add(word & 31)
        else:
            holders.difference_update(encoding.written_registers(word))
    return None


def stores_of(number: int, code: bytes, address: int) -> list[Store]:
    main_body, found = _main_body(code, address), []
    for at, word, known in _with_constants(code, address):
        store = encoding.access(word)
        if store and not store.is_load and store.size == 4 and store.base not in (FP, SP):
            stored = (index for index, each in enumerate(store.registers) if known.get(each) == number & 0xFFFFFFFF)
            found += [Store(store.offset + 4 * index, at + 4, at not in main_body) for index in stored]
    return found


def native_epilog(code: bytes, address: int) -> dict[int, int]:
    """None is known, so the JIT is not watched."""
    return {}


def first_loaded_address(code: bytes, address: int) -> int | None:
    operands = memory_operands(code, address)
    return next((each.at for each in operands if each.is_address), None)


def memory_operands(code: bytes, address: int) -> list[MemoryOperand]:
    found, furthest = [], address
    for at, word, known in _with_constants(code, address):
        furthest = max(furthest, encoding.jump_target(word, at) or 0)
        if encoding.is_return(word) and furthest <= at:
            break
        operand, added = encoding.access(word), encoding.addition(word)
        if operand and operand.base not in (FP, SP):
            base, is_word_load = known.get(operand.base), operand.is_load and operand.size == WORD
            places = ((base or 0) + operand.offset + operand.size * n for n in range(len(operand.registers)))
            found += [MemoryOperand(place, base is not None, False, is_word_load) for place in places]
        elif added and added[0] in known:
            found.append(MemoryOperand(known[added[0]] + added[1], True, True, False))
        elif not word >> 31 and (near := encoding.relative_address(word, at)) is not None:
            found.append(MemoryOperand(near, True, True, False))
    # A load with a barrier takes no offset, so the address of a mere flag or number is computed first.
    scalars = {each.at for each in found if each.is_static and not (each.is_address or each.is_word_load)}
    return [each for each in found if not (each.is_address and each.at in scalars)]


def first_constant_argument(code: bytes, address: int) -> int | None:
    constants = (encoding.moved_constant(word, None) for word in encoding.words(code) if not word & 31)
    return next(filter(None, constants), None)


def decoder() -> None:
    """There is none to load."""


def _by_address(code: bytes, address: int) -> dict[int, int]:
    return encoding.by_address(code[:MAX_CODE_BYTES], address)


def _with_constants(
    code: bytes, address: int, load: Callable[[int], int] | None = None
) -> Iterator[tuple[int, int, dict[int, int]]]:
    """Each instruction, with the registers whose values the ones before it have fixed."""
    known: dict[int, int] = {}
    for at, word in _by_address(code, address).items():
        yield at, word, known
        value = encoding.relative_address(word, at) or encoding.moved_constant(word, known.get(word & 31))
        if (added := encoding.addition(word)) and added[0] in known:
            value = known[added[0]] + added[1]
        elif load and (found := encoding.access(word)) and found.is_load and found.base in known:
            value = load(known[found.base] + found.offset)
        for register in encoding.written_registers(word):
            known.pop(register, None)
        if value is not None and word & 31 != SP:
            known[word & 31] = value


def _called(before: bytes, return_address: int, load: Callable[[int], int]) -> int | None:
    """Where the call at the end of this code leads, if that is fixed."""
    before = before[-4 * _MAX_CALL_SETUP :]
    for at, word, known in _with_constants(before, return_address - len(before), load):
        if at + 4 == return_address and encoding.is_direct_call(word):
            return encoding.far_target(word, at)
        if at + 4 == return_address and encoding.is_register_call(word):
            return known.get(word >> 5 & 31)
    return None


def _main_body(code: bytes, address: int) -> dict[int, int]:
    """The instructions up to the first handler, which shows as a prolog that nothing leads to."""
    body: dict[int, int] = {}
    targets: set[int | None] = set()
    reachable = True
    for at, word in _by_address(code, address).items():
        if not (reachable or at in targets) and encoding.is_prolog(word):
            break
        body[at] = word
        targets.add(encoding.jump_target(word, at))
        reachable = encoding.falls_through(word)
    return body


def _successors(body: dict[int, int]) -> dict[int, list[int]]:
    return {
        at: list(filter(None, (encoding.jump_target(word, at), at + 4 if encoding.falls_through(word) else None)))
        for at, word in body.items()
    }


def _is_tail_call(body: dict[int, int], at: int, inside: range) -> bool:
    if encoding.is_direct_jump(body[at]):
        return encoding.far_target(body[at], at) not in inside
    if not encoding.is_register_jump(body[at]):
        return False
    for earlier in (body.get(at - 4 * back, 0) for back in range(1, _MAX_EPILOG + 1)):
        if (found := encoding.access(earlier)) and found.is_load and found.registers == (FP, LINK):
            return True
        if not encoding.falls_through(earlier):
            break
    return False


def _has_switch(body: dict[int, int], inside: range) -> bool:
    return any(encoding.is_register_jump(word) and not _is_tail_call(body, at, inside) for at, word in body.items())
