"""From stacks of addresses to stacks of frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from dotnet_bpf.model import (
    LOST_FRAME,
    TRUNCATED_FRAME,
    UNKNOWN_FRAME,
    Ending,
    Frame,
    FrameKind,
    Profile,
    RawProfile,
    RawStack,
    Stack,
)
from dotnet_bpf.symbols.symbolizer import Symbolizer

SymbolizerAt = Callable[[int, int], Symbolizer | None]  # by pid and time, since a process may exec
KernelName = Callable[[int], str | None]


def name_profile(raw: RawProfile, symbolizer_at: SymbolizerAt, kernel_name: KernelName) -> Profile:
    namer = StackNamer(symbolizer_at, kernel_name)
    stacks: Counter[Stack] = Counter()
    for stack in sorted(raw.stacks, key=lambda stack: stack.time_ns):
        stacks[namer.name(stack)] += raw.stacks[stack]
    complete = sum(weight for stack, weight in raw.stacks.items() if stack.ending is Ending.COMPLETE)
    return Profile(replace(raw.recording, warnings=raw.recording.warnings + namer.warnings), dict(stacks), complete)


def code_addresses(addresses: tuple[int, ...]) -> list[int]:
    """The addresses to look up. A return address may lie past the end of the function that made the call."""
    return [*addresses[:1], *[address - 1 for address in addresses[1:]]]


class StackNamer:
    """It remembers each address, so it serves one report. Give it the oldest stacks first."""

    def __init__(self, symbolizer_at: SymbolizerAt, kernel_name: KernelName) -> None:
        self._symbolizer_at = symbolizer_at
        self._kernel_name = kernel_name
        self._user: dict[Symbolizer, dict[int, Frame]] = {}
        self._kernel: dict[int, Frame] = {}
        self._reused: set[int] = set()

    @property
    def warnings(self) -> list[str]:
        if not self._reused:
            return []
        return [
            f"{len(self._reused):,} addresses were freed and reused for other code during the run; "
            "a stack through one is named after the code that was there when the stack was first seen"
        ]

    def name(self, stack: RawStack) -> Stack:
        frames = [_label(stack.leaf)] if stack.leaf else []
        frames += map(self._kernel_frame, code_addresses(stack.kernel))
        frames += self._user_frames(stack)
        if stack.ending is Ending.LOST:
            frames.append(LOST_FRAME)
        elif stack.ending is Ending.TRUNCATED:
            frames.append(TRUNCATED_FRAME)
        return (*(frames or [UNKNOWN_FRAME]), *(_label(root) for root in (stack.thread, stack.process) if root))

    def _user_frames(self, stack: RawStack) -> list[Frame]:
        symbolizer = self._symbolizer_at(stack.pid, stack.time_ns)
        if symbolizer is None:
            return [UNKNOWN_FRAME] * len(stack.user)
        known = self._user.setdefault(symbolizer, {})
        addresses = code_addresses(stack.user)
        if stack.ending is Ending.BROKEN:  # a walk with no unwind table follows rbp, which may hold anything
            addresses[1:] = takewhile(symbolizer.is_code, addresses[1:])
        return [known.get(address) or self._look_up(symbolizer, address, stack.time_ns) for address in addresses]

    def _look_up(self, symbolizer: Symbolizer, address: int, time_ns: int) -> Frame:
        then, latest = symbolizer.frame(address, time_ns), symbolizer.frame(address)
        if then == latest:
            self._user[symbolizer][address] = then
        elif UNKNOWN_FRAME not in (then, latest):
            self._reused.add(address)
        return then

    def _kernel_frame(self, address: int) -> Frame:
        if address not in self._kernel:
            self._kernel[address] = Frame(self._kernel_name(address) or UNKNOWN_FRAME.name, FrameKind.KERNEL)
        return self._kernel[address]


def _label(text: str) -> Frame:
    return Frame(text, FrameKind.LABEL)
