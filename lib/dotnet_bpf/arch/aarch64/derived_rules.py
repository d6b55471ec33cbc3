"""Unwind rules for compiled C that has none, such as the vdso, found by following sp, x29 and x30 through its code."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.arch import cfi
from dotnet_bpf.arch.aarch64 import encoding
from dotnet_bpf.arch.aarch64.cfi_rules import rule_for
from dotnet_bpf.arch.aarch64.encoding import FP, LINK, SP
from dotnet_bpf.arch.aarch64.machine import WORD
from dotnet_bpf.arch.code import Derived

_SIGNAL_RETURN = 0xD2801168, 0xD4000001  # mov x8, rt_sigreturn; svc 0
_CLEAR_LINK = 0xD280001E  # the ABI marks a thread's first frame so
_PADDING = 0, 0xD503201F


class _Frame(NamedTuple):
    """What is known before an instruction runs. Distances are in bytes below the CFA."""

    depth: int | None = 0  # of the stack pointer
    saved_fp: int = 0  # of the caller's x29, or 0 while that is still in the register
    saved_link: int = 0  # the same for x30
    is_framed: bool = False  # x29 points at the caller's

    @property
    def rule(self) -> int:
        places = -self.saved_fp or cfi.UNCHANGED, -self.saved_link or cfi.UNCHANGED
        if self.is_framed:
            return rule_for(cfi.Frame(FP, self.saved_fp, *places))
        return RuleKind.UNKNOWN if self.depth is None else rule_for(cfi.Frame(SP, self.depth, *places))


def derive(code: bytes, address: int, functions: Iterable[int], pointers: Iterable[int]) -> Derived:
    """`functions` are known to start one. Any other is found as code that nothing leads to."""
    words = encoding.by_address(code, address)
    called = (encoding.far_target(word, at) for at, word in words.items() if encoding.is_direct_call(word))
    starts, frames = words.keys() & {*functions, *called}, dict[int, _Frame]()
    _follow(words, frames, starts, deque((start, _Frame()) for start in sorted(starts)))
    switch = None
    for at, word in words.items():
        if at in starts:
            switch = None
        if at not in frames and word not in _PADDING:  # a case of its function's last switch, or a function
            if switch is None:
                starts.add(at)
            _follow(words, frames, starts, deque([(at, switch or _Frame())]))
        if encoding.is_register_jump(word) and frames[at] != _Frame():
            switch = frames[at]
    rules = {at: frame.rule for at, frame in frames.items()}
    for at, word in words.items():
        if (word, words.get(at + 4)) == _SIGNAL_RETURN:  # the walker looks up the byte before a return address
            rules.update(dict.fromkeys((at - 1, at, at + 4), RuleKind.SIGNAL))
    return Derived.of(starts, rules)


def startup_size(code: bytes) -> int:
    """The bytes of a program's `_start`, up to the end of its call. 0 if this code is no such thing."""
    words = encoding.words(code)
    end = next((n for n, word in enumerate(words) if encoding.is_call(word) or not encoding.falls_through(word)), 0)
    return 4 * end + 4 if _CLEAR_LINK in words[:end] and encoding.is_call(words[end]) else 0


def _follow(
    words: dict[int, int], frames: dict[int, _Frame], starts: set[int], pending: deque[tuple[int, _Frame]]
) -> None:
    """What comes after a call is followed last, since the call may not return."""
    while pending:
        at, frame = pending.popleft()
        while at in words and at not in frames:
            word, frames[at] = words[at], frame
            if (target := encoding.jump_target(word, at)) is not None:
                pending.appendleft((target, frame))
            if encoding.is_call(word):
                following = next(each for each in count(at + 4, 4) if words.get(each) not in _PADDING)
                if following not in starts and not encoding.is_prolog(words.get(following, 0)):
                    pending.append((at + 4, frame))
                break
            if not encoding.falls_through(word):
                break
            at, frame = at + 4, _after(word, frame)


def _after(word: int, frame: _Frame) -> _Frame:
    depth, added, written = frame.depth, encoding.addition(word), word & 31
    if added and written == SP:
        source = depth if added[0] == SP else frame.saved_fp if added[0] == FP and frame.is_framed else None
        return frame._replace(depth=None if source is None else source - added[1])
    if added and written == FP and added[0] == SP and depth is not None:
        return frame._replace(is_framed=0 < frame.saved_fp == depth - added[1])
    if encoding.adds_register_to_sp(word):
        return frame._replace(depth=None)
    if moved := encoding.vector_stack_move(word):
        return frame._replace(depth=None if depth is None else depth - moved)
    found = encoding.access(word)
    if not found or found.base != SP or depth is None:
        return frame
    for index, register in enumerate(found.registers if found.size == WORD else ()):
        place = depth - found.offset - WORD * index
        if register == FP and frame.saved_fp == (place if found.is_load else 0):
            frame = frame._replace(saved_fp=0 if found.is_load else place, is_framed=False)
        elif register == LINK and frame.saved_link == (place if found.is_load else 0):
            frame = frame._replace(saved_link=0 if found.is_load else place)
    return frame._replace(depth=depth - found.moves_base)
