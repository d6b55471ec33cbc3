"""What the kernel has told of one process's end, not yet read."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from dotnet_bpf.abi.endings import SENDER, LastEvent, LastEventKind, Sender
from dotnet_bpf.endings.program import Piece
from dotnet_bpf.model import RawStack

_MAX_CAPTURES = 8


class Capture(NamedTuple):
    """One thread's stack at an event, with the memory that was copied then."""

    event: LastEvent
    stack: RawStack
    pieces: list[Piece]


@dataclass
class Evidence:
    captures: deque[Capture] = field(default_factory=lambda: deque(maxlen=_MAX_CAPTURES))
    senders: dict[int, Sender] = field(default_factory=dict)  # by signal
    gone: LastEvent | None = None  # that of its last thread

    def add(self, capture: Capture) -> None:
        event = capture.event
        if event.kind == LastEventKind.SIGNAL_SENT:
            self.senders[event.signal] = SENDER.unpack(event.sender)
        elif event.kind == LastEventKind.THREAD_GONE:
            self.gone = event
        else:
            self.captures.append(capture)

    def of_kind(self, kind: LastEventKind) -> list[Capture]:
        return [capture for capture in self.captures if capture.event.kind == kind]
