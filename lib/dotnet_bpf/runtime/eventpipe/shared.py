"""The one EventPipe session that serves all who want a target's events."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from operator import or_

from dotnet_bpf.formats.nettrace.clr_events import RUNTIME
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe.rundown import affordable_buffer_mb
from dotnet_bpf.runtime.eventpipe.session import Provider, Session, UnknownRequest, Unreachable


class Level(IntEnum):
    ERRORS = 2
    INFORMATIONAL = 4
    VERBOSE = 5


@dataclass(eq=False)
class Subscription:
    """One listener's share of the session. `on_event` runs on the session's thread."""

    events: Collection[tuple[str, int]]  # by provider and id
    on_event: Callable[[TraceEvent], None]
    keywords: int
    level: Level
    max_level: Level = Level.VERBOSE  # above it, these keywords raise more events, which slow the target
    buffer_mb: int = 16  # the runtime takes it from the target's memory, but only as it fills
    stacks: bool = False
    rundown: int = 0  # the keywords of a rundown at the session's end
    alone: bool = False  # it needs a session of its own, which it may end early

    session: Session | None = None
    started_ns: int = 0
    failure: str = ""  # why there is no session
    answered: threading.Event = field(default_factory=threading.Event)  # set with the one or the other


class SharedSession:
    """Listeners subscribe, and then one of them calls `start`. Any thread may call."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._lock = threading.Lock()
        self._waiting: list[Subscription] = []
        self._sessions: list[Session] = []
        self._stopped = False

    def subscribe(self, subscription: Subscription) -> None:
        with self._lock:
            self._waiting.append(subscription)

    def start(self) -> None:
        """Returns once each waiting subscription has its answer."""
        with self._lock:
            waiting, self._waiting = self._waiting, []
        try:
            for each in (each for each in waiting if each.alone):
                self._open([each], by_id=False)
            sharing = [each for each in waiting if not each.alone]
            groups = compatible_groups(sharing)
            if len(groups) > 1:
                # A session has one level. Only a runtime that filters by id can raise it at no cost.
                with contextlib.suppress(UnknownRequest):
                    self._open(sharing, by_id=True)
                    return
            for group in groups:
                self._open(group, by_id=False)
        except Unreachable as error:
            for each in waiting:
                each.failure = "" if each.session else str(error)
        finally:
            for each in waiting:
                each.answered.set()

    def request_stop(self) -> None:
        """Returns at once. The last events follow."""
        with self._lock:
            self._stopped = True
            for session in self._sessions:
                session.request_stop()

    def close(self) -> None:
        self.request_stop()
        for session in self._sessions:
            session.stop(patience=1.0)

    def _open(self, group: Sequence[Subscription], *, by_id: bool) -> None:
        if self._stopped:
            raise Unreachable(f"process {self._process.pid} ended before its events could be asked for.")
        listeners = defaultdict(list)
        for each in group:
            for event in each.events:
                listeners[event].append(each.on_event)

        def dispatch(event: TraceEvent) -> None:
            for listener in listeners[event.provider, event.id]:
                listener(event)

        provider = Provider(
            RUNTIME,
            reduce(or_, (int(each.keywords) for each in group)),
            max(int(each.level) for each in group),
            only_ids=tuple(int(number) for name, number in listeners if by_id and name == RUNTIME),
        )
        session = Session(
            self._process,
            [provider],
            dispatch,
            wanted=listeners,
            buffer_mb=affordable_buffer_mb(self._process, sum(each.buffer_mb for each in group)),
            rundown=reduce(or_, (each.rundown for each in group)),
            stacks=any(each.stacks for each in group),
        )
        session.start()
        with self._lock:
            self._sessions.append(session)
            if self._stopped:
                session.request_stop()
        for each in group:
            each.session, each.started_ns = session, time.monotonic_ns()


def compatible_groups(subscriptions: Sequence[Subscription]) -> list[list[Subscription]]:
    """The fewest groups in which nobody's level is above another's `max_level`."""
    groups: list[list[Subscription]] = []
    for each in sorted(subscriptions, key=lambda each: -each.level):
        if group := next((group for group in groups if group[0].level <= each.max_level), None):
            group.append(each)
        else:
            groups.append([each])
    return groups
