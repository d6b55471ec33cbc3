"""Makes each loop of compiled code end in a jump.

LLVM may put a loop's last block just before its first. Older verifiers, that of Linux 6.1 among them, refuse a cycle
that closes by falling through, as a "back-edge". A jump to the next instruction satisfies them, and is then removed.
"""

from __future__ import annotations

from bisect import bisect_right

from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION

_CLASS = 0x07
_JUMP_CLASSES = (0x05, 0x06)
_GOTO, _CALL, _EXIT = 0x05, 0x85, 0x95

_Instruction = tuple[int, ...]  # its operation, registers, offset and immediate


def close_loops_with_jumps(code: bytes) -> bytes:
    instructions: list[_Instruction] = list(INSTRUCTION.iter_unpack(code))
    heads = sorted(_heads_reached_by_falling(instructions))

    def moved(index: int) -> int:
        return index + bisect_right(heads, index)

    result = bytearray()
    for index, (operation, registers, offset, immediate) in enumerate(instructions):
        if index in heads:
            result += INSTRUCTION.pack(_GOTO, 0, 0, 0)
        distance = moved(index + 1 + offset) - moved(index) - 1 if _is_jump(operation) else offset
        result += INSTRUCTION.pack(operation, registers, distance, immediate)
    return bytes(result)


def _heads_reached_by_falling(instructions: list[_Instruction]) -> set[int]:
    """A depth-first search in the verifier's own order."""
    heads, seen, path = set(), {0}, {0: iter(_successors(instructions, 0))}
    while path:
        index = next(reversed(path))
        following = next(path[index], None)
        if following is None:
            del path[index]
        elif following not in seen:
            seen.add(following)
            path[following] = iter(_successors(instructions, following))
        elif following in path and not _is_jump(instructions[index][0]):
            heads.add(following)
    return heads


def _successors(instructions: list[_Instruction], index: int) -> list[int]:
    operation, _, offset, _ = instructions[index]
    onward = [] if operation in (_GOTO, _EXIT) else [index + 1]
    return [*onward, index + 1 + offset] if _is_jump(operation) else onward


def _is_jump(operation: int) -> bool:
    return operation & _CLASS in _JUMP_CLASSES and operation not in (_CALL, _EXIT)
