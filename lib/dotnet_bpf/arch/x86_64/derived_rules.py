"""Unwind rules for compiled C that has none, found by following the stack pointer through its code."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from dotnet_bpf.abi.unwind import RULE_SAVED_BP_SHIFT, RULE_WORDS_SHIFT, RuleKind
from dotnet_bpf.arch.code import Derived
from dotnet_bpf.arch.x86_64.instructions import Instruction, decode_all, is_padding, is_prolog, loaded_address
from dotnet_bpf.arch.x86_64.machine import WORD

_SIGNAL_RETURN = re.compile(rb"(?:\x48\xc7\xc0|\xb8)\x0f\0\0\0\x0f\x05")  # rt_sigreturn
_STOPS = ("ret", "hlt", "ud2", "int3")
_READS_ONLY = ("cmp", "test", "bt")
_MAX_CALL_DEPTH = 64
_MAX_STARTUP_INSTRUCTIONS = 16


class _Frame(NamedTuple):
    """What is known before an instruction runs. Distances are in bytes below the CFA."""

    depth: int | None = WORD  # of the stack pointer
    saved_bp: int = 0  # of the caller's rbp, or 0 while that is still in the register
    is_framed: bool = False  # rbp points at the caller's
    is_outermost: bool = False

    @property
    def rule(self) -> int:
        if self.is_outermost:
            return RuleKind.END
        kind, cfa = (RuleKind.BP, 2 * WORD) if self.is_framed else (RuleKind.SP, self.depth or 0)
        if cfa % WORD or not 0 < cfa < WORD << 20 or self.saved_bp >= WORD << 8:
            return RuleKind.UNKNOWN
        return kind | self.saved_bp // WORD << RULE_SAVED_BP_SHIFT | cfa // WORD << RULE_WORDS_SHIFT

    def at_depth(self, depth: int | None) -> _Frame:
        if depth is not None and depth < self.saved_bp:
            return _Frame(depth)
        return _Frame(depth, self.saved_bp, self.is_framed)

    def moved(self, distance: int) -> _Frame:
        return self if self.depth is None else self.at_depth(self.depth + distance)


_ENTRY, _OUTERMOST, _LOST = _Frame(), _Frame(is_outermost=True), _Frame(None)


def derive(code: bytes, address: int, functions: Iterable[int], pointers: Iterable[int]) -> Derived:
    """`functions` are known to start one. `pointers` are other addresses that the file holds."""
    tracer = _Tracer(decode_all(code, address))
    starts = tracer.trace(functions, pointers)
    rules = {at: frame.rule for at, frame in tracer.frames.items()}
    for found in _SIGNAL_RETURN.finditer(code):
        # The walker looks up the byte before a return address.
        rules.update(dict.fromkeys(range(address + found.start() - 1, address + found.end()), RuleKind.SIGNAL))
    return Derived.of(starts, rules)


def startup_size(code: bytes) -> int:
    """The bytes of a program's `_start`, up to the end of its call. 0 if this code is no such thing."""
    frame = _ENTRY
    for each in list(decode_all(code, 0).values())[:_MAX_STARTUP_INSTRUCTIONS]:
        if each.name == "call" or each.name in _STOPS or each.target is not None:
            return each.end if each.name == "call" and frame.is_outermost else 0
        frame = _after(each, frame)
    return 0


class _Tracer:
    def __init__(self, code: dict[int, Instruction]) -> None:
        self.frames: dict[int, _Frame] = {}
        self._code = code
        self._starts: set[int] = set()
        self._returning: dict[int, bool] = {}
        self._switches: set[int] = set()
        self._bare_jumps: list[tuple[int, int]] = []  # from and to, with nothing on the stack

    def trace(self, functions: Iterable[int], pointers: Iterable[int]) -> list[int]:
        """Fills `frames`, and gives the functions' starts."""
        code = self._code
        certain = code.keys() & {*functions, *(_callee(each) for each in code.values() if each.name == "call")}
        taken = code.keys() & {*pointers, *(loaded_address(each) for each in code.values() if each.name == "lea")}
        self._starts = certain | taken
        self._follow(sorted(certain), _ENTRY)
        self._starts = certain | taken - self.frames.keys()  # the others are labels
        self._follow(sorted(self._starts - certain), _ENTRY)
        self._follow_the_unreached()
        ordered = sorted(self._starts)
        tail_callees = {to for at, to in self._bare_jumps if bisect_right(ordered, at) != bisect_right(ordered, to)}
        return sorted(self._starts | tail_callees & code.keys())

    def _follow_the_unreached(self) -> None:
        """Such code is a case of its function's last switch, or else a function that nothing names."""
        switch = None
        for at, each in self._code.items():
            if at in self._starts:
                switch = None
            if at not in self.frames and not is_padding(each):
                if switch is None:
                    self._starts.add(at)
                self._follow([at], switch or _ENTRY)
            if at in self._switches:
                switch = self.frames[at]

    def _follow(self, starts: list[int], first: _Frame) -> None:
        """What comes after a call is followed last, since the call may not return."""
        code, frames = self._code, self.frames
        pending = deque((start, first) for start in starts)
        while pending:
            at, frame = pending.popleft()
            while at in code and at not in frames:
                each, frames[at] = code[at], frame
                if each.name == "call":
                    if self._continues_after(each):
                        pending.append((each.end, frame))
                    break
                if each.name in _STOPS:
                    break
                if each.name[0] == "j":
                    self._note_jump(each, frame, pending)
                    if each.name == "jmp":
                        break
                at, frame = each.end, _after(each, frame)

    def _note_jump(self, jump: Instruction, frame: _Frame, pending: deque[tuple[int, _Frame]]) -> None:
        if (target := jump.target) is not None:
            pending.appendleft((target, frame))
            if frame == _ENTRY and jump.name == "jmp":
                self._bare_jumps.append((jump.address, target))
        elif frame != _ENTRY:
            self._switches.add(jump.address)

    def _continues_after(self, call: Instruction, nesting: int = 0) -> bool:
        following = call.end
        while following not in self._starts and following in self._code and is_padding(self._code[following]):
            following = self._code[following].end
        if following != call.end and following in self._code and is_prolog(self._code[following]):
            return False
        return following not in self._starts and self._may_return(_callee(call), nesting)

    def _may_return(self, function: int | None, nesting: int) -> bool:
        if function is None or function not in self._code or nesting > _MAX_CALL_DEPTH:
            return True
        if function not in self._returning:
            self._returning[function] = True  # for its own recursive calls
            self._returning[function] = self._reaches_a_return(function, nesting)
        return self._returning[function]

    def _reaches_a_return(self, function: int, nesting: int) -> bool:
        pending, seen = [function], set()
        while pending:
            if (at := pending.pop()) in seen:
                continue
            seen.add(at)
            each = self._code.get(at)
            if each is None or each.name == "ret" or (each.name == "jmp" and each.target is None):
                return True
            if each.target is not None:
                pending.append(each.target)
            if each.name not in (*_STOPS, "jmp") and (each.name != "call" or self._continues_after(each, nesting + 1)):
                pending.append(each.end)
        return False


def _callee(call: Instruction) -> int | None:
    return int(call.operands, 0) if call.operands[0].isdigit() else None


def _after(each: Instruction, frame: _Frame) -> _Frame:
    name, operands = each.name, each.operands
    if frame.is_outermost:
        return frame
    if name in ("push", "pushfq"):
        pushed = frame.moved(WORD)
        return pushed._replace(saved_bp=pushed.depth or 0) if operands == "rbp" and not frame.saved_bp else pushed
    if name == "leave" or (name == "pop" and operands == "rbp" and frame.is_framed):
        return _ENTRY if frame.is_framed else _LOST
    if name in ("pop", "popfq"):
        return frame.moved(-WORD)
    if name in _READS_ONLY:
        return frame
    if operands.startswith("rsp,"):
        return _with_new_sp(name, operands[5:], frame)
    if operands.startswith(("rbp,", "ebp,")):
        return _with_new_bp(name, operands[5:], frame)
    return frame


def _with_new_sp(name: str, source: str, frame: _Frame) -> _Frame:
    if name in ("sub", "add") and source[0] in "-0123456789":
        return frame.moved(int(source, 0) if name == "sub" else -int(source, 0))
    below_bp = re.fullmatch(r"rbp|\[rbp - (\w+)\]", source) if name in ("mov", "lea") and frame.is_framed else None
    return frame.at_depth(2 * WORD + int(below_bp[1] or "0", 0) if below_bp else None)


def _with_new_bp(name: str, source: str, frame: _Frame) -> _Frame:
    if not frame.saved_bp:  # the ABI marks a thread's first frame by clearing rbp
        return _OUTERMOST if name == "xor" and source in ("rbp", "ebp") else _LOST
    return frame._replace(is_framed=(name, source) == ("mov", "rsp") and frame.depth == frame.saved_bp == 2 * WORD)
