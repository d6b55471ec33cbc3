"""What the stack of a call tells: its driver, what kind of message it is, and who in the application makes it."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from dotnet_bpf.abi.continuations import AWAIT_STATE_SHIFT
from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Ending, Frame, Stack
from dotnet_bpf.probe.latency.await_frames import AwaitFrames
from dotnet_bpf.requests.program import RequestsProgram
from dotnet_bpf.runtime.libraries.drivers import DRIVERS, RECIPES, recipe_number
from dotnet_bpf.runtime.libraries.drivers.driver import Driver
from dotnet_bpf.runtime.libraries.drivers.http_client import HTTP_CLIENT
from dotnet_bpf.runtime.libraries.kestrel import KESTREL_LOOP
from dotnet_bpf.symbols.stacks import StackSymbolizer

OwnFrames = Callable[[Stack], Stack]  # gives the application's methods in a stack

# A walk ends at the method that a box resumes. If it has come this far, the kernel did not know that method's code.
_RESUMES = re.compile(r"StateMachineBox.*::(MoveNext|ExecutionContextCallback|ExecuteFromThreadPool)")
_BACKGROUND = re.compile(r"<(Main|<Main>\$)>d|::<?Main>?\$?$|<(ExecuteAsync|StartAsync)>d|TimerQueueTimer::")
_KEPT_SECONDS, _MOST_KEPT = 120, 4096
_POOL_THREAD = "System.Threading.PortableThreadPool"
_BY_ASSEMBLY = {driver.assembly: driver for driver in DRIVERS}


class Site(NamedTuple):
    driver: Driver | None = None
    label: str = ""  # if it is no statement
    callers: Stack = ()
    is_shared: bool = False  # a loop sends for many calls at once
    has_text: bool = False  # a method that has a recipe for the text is at work
    is_cut: bool = False  # it lacks callers that it should have, so what the kernel found beyond is another's
    is_background: bool = False  # there is evidence that it works for no request
    is_served: bool = False  # Kestrel's loop is among its callers


class Sites:
    """The site of each stack's id. Only a report's thread may use it, since it reads PDBs."""

    def __init__(self, program: RequestsProgram, own_frames: OwnFrames) -> None:
        self._target, self._stacks = program.target, program.unwinder.stacks
        self._own_frames = own_frames
        self._give_way = program.unwinder.continuations.give_way
        self._heap = program.clr.heap()
        self._await_frame = AwaitFrames(program.target, program.clr).frame
        self._symbolizer = self._new_symbolizer()
        self.at = functools.cache(self._read)
        self._kept_until = 0.0

    def age(self) -> None:
        """Forgets them all now and then, since they pile up, and code may be replaced."""
        if time.monotonic() > self._kept_until or self.at.cache_info().currsize > _MOST_KEPT:
            self._kept_until = time.monotonic() + _KEPT_SECONDS
            self.at.cache_clear()
            self._symbolizer = self._new_symbolizer()

    def _new_symbolizer(self) -> StackSymbolizer:
        return StackSymbolizer(lambda _pid, _time: self._target.symbolizer, lambda _address: None)

    def _read(self, stack_id: int) -> Site:
        self._give_way()
        raw = self._stacks.get(stack_id, self._target.pid)
        walked = self._symbolizer.symbolize(raw._replace(awaiters=()))
        callers = tuple(takewhile(lambda frame: not _RESUMES.search(frame.name), walked))
        if len(callers) < len(walked):
            return site_of(callers, self._own_frames, is_cut=True)
        awaiters = map(self._with_line, raw.awaiters, raw.awaiter_words)
        return site_of((*callers, *awaiters), self._own_frames, is_cut=raw.ending is not Ending.COMPLETE)

    def _with_line(self, awaiter: Frame, word: int) -> Frame:
        state, method_table = divmod(word, 1 << AWAIT_STATE_SHIFT)
        frame = self._target.symbolizer.with_origin(awaiter)
        with contextlib.suppress(FormatError):
            if state and self._own_frames((frame,)) and (machine := self._heap.type(method_table)).name:
                return self._await_frame(machine, state - 1)
        return frame


def site_of(stack: Stack, own_frames: OwnFrames, *, is_cut: bool) -> Site:
    driver = next((_BY_ASSEMBLY[frame.module] for frame in stack if frame.module in _BY_ASSEMBLY), None)
    first = next((depth for depth, frame in enumerate(stack) if driver and frame.module == driver.assembly), 0)
    # The application's handlers lie between HttpClient and its socket, and every call passes through them.
    entry = max(
        (depth for depth, it in enumerate(stack) if it.name.startswith("System.Net.Http.HttpClient")), default=0
    )
    callers = own_frames(stack[entry:] if driver is HTTP_CLIENT else stack) or own_frames(stack)
    names = [frame.name for frame in stack]
    is_background = any(map(_BACKGROUND.search, names)) or (
        any("Thread::StartCallback" in it or "Thread+StartHelper" in it for it in names)
        and not any(it.startswith(_POOL_THREAD) for it in names)
    )
    is_served = any(KESTREL_LOOP.match(it) for it in names)
    site = Site(callers=callers, is_cut=is_cut, is_background=is_background, is_served=is_served)
    if driver is None:
        return site
    # Those of an earlier call may lie further up, where its end has led to this one at once.
    ours = [frame.name for frame in takewhile(lambda it: not own_frames((it,)), stack[first:])]
    label = next((text for pattern, text in driver.labels.items() if any(re.search(pattern, it) for it in ours)), "")
    recipes = filter(None, (recipe_number(name.partition("::")[0]) for name in ours))
    has_text = any(RECIPES[number][1].has_text for number in recipes)
    is_shared = bool(driver.writer_loop) and any(re.search(driver.writer_loop, it) for it in ours)
    return site._replace(driver=driver, label=label, has_text=has_text, is_shared=is_shared)
