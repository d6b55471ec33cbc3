"""From stacks of addresses to stacks of frames."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from itertools import chain, groupby, takewhile

from dotnet_bpf.model import (
    LOST_FRAME,
    TRUNCATED_FRAME,
    UNKNOWN_FRAME,
    Diagnostic,
    Ending,
    Frame,
    FrameKind,
    RawStack,
    Stack,
    WarningCode,
)
from dotnet_bpf.symbols.activity.names import RuntimeFunction, explain
from dotnet_bpf.symbols.symbolizer import Symbolizer

SymbolizerAt = Callable[[int, int], Symbolizer | None]  # by pid and time, since a process may exec
KernelName = Callable[[int], str | None]

_ROOTS = {Ending.LOST: (LOST_FRAME,), Ending.TRUNCATED: (TRUNCATED_FRAME,)}


def code_addresses(addresses: tuple[int, ...]) -> list[int]:
    """The addresses to look up. A return address may lie past the end of the function that made the call."""
    return [*addresses[:1], *[address - 1 for address in addresses[1:]]]


class _Callers(dict[int, Stack]):
    """One program's frames by return address. A hit runs no Python code, which matters with millions of frames."""

    def __init__(self, symbolizer: Symbolizer, reused: set[int]) -> None:
        self.time_ns = 0  # of the stack that is being symbolized
        self._symbolizer = symbolizer
        self._reused = reused
        self._calls = _Calls(symbolizer, self)
        self._runtime: dict[int, RuntimeFunction] = {}
        self._telling: set[int] = set()  # those of the runtime that show an activity
        self._is_native = functools.cache(lambda return_address: symbolizer.is_native(return_address - 1))

    def frames(self, returns: tuple[int, ...]) -> Iterable[Frame]:
        parts = list(map(self._calls.__getitem__, zip(returns, (1, *returns), strict=False)))
        if not self._telling.isdisjoint(returns):
            self._add_activities(returns, parts)
        return chain.from_iterable(parts)

    def _add_activities(self, returns: tuple[int, ...], parts: list[Stack]) -> None:
        """Adds an activity frame to each run of native frames, above the outermost function of the runtime."""
        for is_native, run in groupby(range(len(returns)), lambda depth: self._is_native(returns[depth])):
            depths = [depth for depth in run if returns[depth] in self._runtime] if is_native else []
            if depths and (activity := explain([self._runtime[returns[depth]] for depth in depths])):
                parts[depths[-1]] += (activity,)

    def __missing__(self, return_address: int) -> Stack:
        address = return_address - 1
        if function := self._symbolizer.runtime_function(address, self.time_ns):
            self._runtime[return_address] = function
            if any(function):
                self._telling.add(return_address)
        then, latest = self._symbolizer.frames(address, self.time_ns), self._symbolizer.frames(address)
        if then == latest:
            self[return_address] = then
        elif UNKNOWN_FRAME not in (*then, *latest):
            self._reused.add(address)
        return then


class _Calls(dict[tuple[int, int], Stack]):
    """A return address's frames with the inlined ones, which depend on the address before it. At the leaf that is 1."""

    def __init__(self, symbolizer: Symbolizer, callers: _Callers) -> None:
        self._symbolizer = symbolizer
        self._callers: _Callers = weakref.proxy(callers)

    def __missing__(self, pair: tuple[int, int]) -> Stack:
        caller, callee = pair
        frames = self._symbolizer.inlined_frames(caller - 1, callee - 1, self._callers.time_ns)
        frames += self._callers[caller]
        if caller in self._callers and (callee in self._callers or callee == 1):  # neither has had another owner
            self[pair] = frames
        return frames


class StackSymbolizer:
    """The symbolizer of one batch of stacks, which remembers each address. Give it the oldest first."""

    def __init__(self, symbolizer_at: SymbolizerAt, kernel_name: KernelName) -> None:
        self._symbolizer_at = symbolizer_at
        self._kernel_name = kernel_name
        self._callers: dict[Symbolizer, _Callers] = {}
        self._kernel: dict[tuple[int, ...], Stack] = {}
        self.reused: set[int] = set()  # addresses that have had several owners

    def symbolize(self, stack: RawStack) -> Stack:
        leaf = (Frame(stack.leaf, FrameKind.LABEL),) if stack.leaf else ()
        roots = self._awaiters(stack) if stack.awaiters else _ROOTS.get(stack.ending, ())
        frames = (*leaf, *self._kernel_frames(stack.kernel), *self._user_frames(stack), *roots)
        return frames or (UNKNOWN_FRAME,)

    def _awaiters(self, stack: RawStack) -> Iterable[Frame]:
        symbolizer = self._symbolizer_at(stack.pid, stack.time_ns)
        return map(symbolizer.with_origin, stack.awaiters) if symbolizer else stack.awaiters

    def _user_frames(self, stack: RawStack) -> Iterable[Frame]:
        symbolizer = self._symbolizer_at(stack.pid, stack.time_ns)
        if symbolizer is None or not stack.user:
            return [UNKNOWN_FRAME] * len(stack.user)
        if symbolizer not in self._callers:
            self._callers[symbolizer] = _Callers(symbolizer, self.reused)
        known = self._callers[symbolizer]
        known.time_ns = stack.time_ns
        returns: Iterable[int] = stack.user[1:]
        if stack.ending is Ending.BROKEN:  # with no unwind table, a walk follows a register that may hold anything
            returns = takewhile(lambda address: symbolizer.is_code(address - 1), returns)
        return known.frames((stack.user[0] + 1, *returns))

    def _kernel_frames(self, addresses: tuple[int, ...]) -> Stack:
        if addresses not in self._kernel:
            names = map(self._kernel_name, code_addresses(addresses))
            self._kernel[addresses] = tuple(Frame(name or UNKNOWN_FRAME.name, FrameKind.KERNEL) for name in names)
        return self._kernel[addresses]


def reuse_warnings(count: int) -> list[Diagnostic]:
    message = (
        f"the code at {count:,} of the addresses was freed and replaced during the run; "
        "a stack through one is named after the code that was there when the stack was first seen"
    )
    return [Diagnostic(WarningCode.ADDRESS_REUSED, message, count=count)] if count else []
