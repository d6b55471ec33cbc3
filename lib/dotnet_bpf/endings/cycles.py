"""The cycle of calls in a stack that has overflowed."""

from __future__ import annotations

from collections import Counter
from itertools import dropwhile

from dotnet_bpf.endings.results import Overflow
from dotnet_bpf.model import TRUNCATED_FRAME, Stack


def overflow_of(inner: Stack, outer: Stack, outer_turn: Stack, depth: int) -> tuple[Stack, Overflow]:
    """The stack with only one turn of its cycle, and the overflow.

    `inner` is the walk from the fault, and `outer` the one from near the cycle's start, which may be empty.
    `outer_turn` is the cycle as it is there, where other tiers of its code may show other methods.
    """
    names = [frame.name for frame in inner if frame != TRUNCATED_FRAME]
    members = {name for name, times in Counter(names[len(names) // 4 :]).items() if times > 1}
    if not members or len(names) == len(inner):  # the whole stack is there, so one frame was too large
        return inner, Overflow(())
    lead = next(index for index, name in enumerate(names) if name in members)
    turns = inner[lead + 1 : len(names)]  # the first may have been stopped in its prolog, and so has another line
    cycle = _one_turn(turns)
    members.update(frame.name for frame in outer_turn)
    callers = tuple(dropwhile(lambda frame: frame.name in members, outer))
    if callers == (TRUNCATED_FRAME,):
        callers = ()
    if callers and (entered := len(outer) - len(callers)):
        cycle = _ending_with(cycle, outer[entered - 1].name)
    return (*inner[:lead], *cycle, *(callers or (TRUNCATED_FRAME,))), Overflow(cycle, callers, depth)


def _one_turn(frames: Stack) -> Stack:
    """The shortest run that repeats at the far end. Where the data decide the calls, each method that recurs."""
    names = [frame.name for frame in frames]
    for period in range(1, len(names) // 2 + 1):
        first = min(len(names) // 4, len(names) - 2 * period)
        if names[first:-period] == names[first + period :]:
            return frames[-period:]
    times = Counter(names)
    return tuple({frame.name: frame for frame in frames if times[frame.name] > 1}.values())


def _ending_with(cycle: Stack, name: str) -> Stack:
    """The cycle, turned so that this method is its outermost."""
    cut = next((index + 1 for index, frame in enumerate(cycle) if frame.name == name), 0)
    return (*cycle[cut:], *cycle[:cut])
