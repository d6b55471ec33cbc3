"""Where threads sleep for long. It looks from outside, since a hook on every switch would slow a busy service."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dotnet_bpf.collect.events import OffCpuEvent
from dotnet_bpf.collect.offcpu.idle import IdleStacks
from dotnet_bpf.collect.offcpu.sleepers import Sleepers
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.program import Size
from dotnet_bpf.model import Diagnostic, Ending, RawStack, WarningCode
from dotnet_bpf.process.threads import Stop, asleep_since, blocked_at, seconds_asleep, thread_name
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.unwinder import Unwinder

LONG_SECONDS = 0.05
_MOST_WALKS = 24  # in one look. The other threads come at the next


@dataclass(eq=False)
class Sleep:
    """A stretch in which a thread has not run. It grows while looks find the thread still asleep."""

    tid: int
    stop: Stop
    mark: object  # it changes when the thread runs
    start_ns: int
    end_ns: int
    stack: RawStack | None = None  # once it has lasted
    name: str = ""  # the kernel's
    is_idle: bool | None = None  # once that has been judged

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9


class SleeperWalker:
    """The program that walks sleeping threads, for all targets. It is attached to nothing."""

    def __init__(self, unwinder: Unwinder) -> None:
        program = unwinder.load(OffCpuEvent("offcpu").programs()[0], {"counts": Size(1), "waits": Size(1)})
        program.link_tail_call("wait_steps", "walk_wait")
        for name in "walk_sleeper", "bpf_iter__task":
            program.function(name)  # loading takes too long to be left for the first stall
        self.lock = threading.RLock()
        self.walk = Sleepers(unwinder, program).walk


class LongWaits:
    """One target's sleeping threads. Any thread may look, while it holds the walker's lock."""

    def __init__(self, target: Target, walker: SleeperWalker, on_long: Callable[[Sleep], None]) -> None:
        """`on_long` gets each sleep once it has a stack."""
        self.sleeps: dict[int, Sleep] = {}  # at the last look
        self._target = target
        self._walker = walker
        self._on_long = on_long

    def look(self, *, at_all: bool = False, only: Sequence[int] | None = None) -> Mapping[int, Sleep]:
        """With `at_all`, every sleep gets a stack. Else the long ones do, the oldest first, or `only` some of them."""
        self.sleeps = sleeps = self._find()
        chosen = sorted(sleeps.values(), key=lambda it: it.start_ns) if only is None else map(sleeps.get, only)
        due = [it for it in chosen if it and it.stack is None and (at_all or it.seconds >= LONG_SECONDS)]
        if due:
            self._walk(due if at_all else due[:_MOST_WALKS])
        return sleeps

    def judge(self) -> None:
        """Tells which wait for work, and need no walk the next time. Only the report's thread may symbolize."""
        idle = IdleStacks(self._target)
        for sleep in self.sleeps.values():
            if sleep.stack and sleep.is_idle is None:
                sleep.is_idle = idle.blocks(sleep.stack)

    def _find(self) -> dict[int, Sleep]:
        pid, found, fresh = self._target.pid, {}, []
        for tid in self._target.process.threads():
            if not (stop := blocked_at(pid, tid)):
                continue
            known, now = self.sleeps.get(tid), time.monotonic_ns()
            if known and known.is_idle and known.stop == stop:
                found[tid] = known
            elif (mark := asleep_since(pid, tid)) and known and known.mark == mark:
                found[tid], known.end_ns = known, now
            elif mark:
                found[tid] = Sleep(tid, stop, mark, now, now)
                fresh.append(tid)
        now = time.monotonic_ns()
        for tid, seconds in seconds_asleep(pid, fresh).items() if fresh else ():
            found[tid].start_ns = min(found[tid].start_ns, now - int(seconds * 1e9) + 10**6)
        return found

    def _walk(self, due: list[Sleep]) -> None:
        target = self._target
        try:
            stacks = self._walker.walk(target.process, {it.tid: it.stop for it in due})
        except (OSError, Error) as error:
            if target.process.alive:
                target.space.warn(Diagnostic(WarningCode.SLEEPERS_MISSED, f"waits have no stacks: {error}"))
            return
        for sleep in due:
            stack = stacks.get(sleep.tid)
            # A stack that was read while its thread ran may be of no one moment.
            if stack and stack.ending is not Ending.LOST and asleep_since(target.pid, sleep.tid) == sleep.mark:
                sleep.stack, sleep.name = stack, thread_name(target.pid, sleep.tid)
                self._on_long(sleep)
