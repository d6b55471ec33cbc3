"""What each architecture tells of machine code."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Exits(NamedTuple):
    """The ways out of a body, as addresses."""

    returns: tuple[int, ...] = ()
    tail_calls: bool = False  # it may also jump to another method, which then returns in its place
    complete: bool = True  # False if some of the code could not be decoded


class Flow(NamedTuple):
    """Where a thread can go from one instruction."""

    end: int
    returns: bool
    calls: bool
    falls_through: bool
    jumps_always: bool
    target: int | None  # of a direct jump
    through_slot: bool  # it jumps to an address that the loader fills in


class Slot(NamedTuple):
    """A word of a method's frame."""

    below_cfa: int  # in bytes
    valid_from: int  # the address of the first instruction at which it has been written
    entry_above_bp: int = 8  # how far the stack pointer at the method's entry is above its frame pointer


class Store(NamedTuple):
    """An instruction that writes to a field."""

    offset: int
    end: int  # the address of the next instruction
    in_handler: bool


class MemoryOperand(NamedTuple):
    """What an instruction names in memory."""

    at: int  # an address if it is static, and else an offset from a register
    is_static: bool
    is_address: bool  # the instruction only computes the address
    is_word_load: bool  # it reads a word into an integer register


class Passed(NamedTuple):
    """A parameter, as far as the convention cares."""

    size: int
    float_words: Sequence[bool]  # for each register, whether it is a floating-point one; empty if it goes in memory


class Derived(NamedTuple):
    starts: list[int]  # of the functions, in order
    rules: list[tuple[int, int]]  # each address at which the rule changes, with the new one

    @classmethod
    def of(cls, starts: Iterable[int], rule_at: Mapping[int, int]) -> Derived:
        changes: list[tuple[int, int]] = []
        for at in sorted(rule_at):
            if not changes or changes[-1][1] != rule_at[at]:
                changes.append((at, rule_at[at]))
        return cls(sorted(starts), changes)


def has_cycle(successors: Mapping[int, Sequence[int]]) -> bool:
    try:
        graphlib.TopologicalSorter(successors).prepare()
    except graphlib.CycleError:
        return True
    return False


def leads_back(successors: Mapping[int, Sequence[int]], site: int) -> bool:
    reached: set[int] = set()
    pending = [site]
    while pending and site not in reached:
        following = set(successors.get(pending.pop(), ())) - reached
        reached |= following
        pending += following
    return site in reached
