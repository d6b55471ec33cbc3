"""One call, while it is being followed. All times are CLOCK_MONOTONIC."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from dotnet_bpf.model import Stack
from dotnet_bpf.model.routes import Route


class Shape(NamedTuple):
    """What equal calls have in common."""

    kind: str
    peer: str
    text: str
    method: Stack  # the nearest application method, if there is one


class Outside(Enum):
    """Whose a call is, if it is under no route."""

    NO_REQUEST = auto()
    UNKNOWN = auto()


Owner = Route | Outside
RequestId = tuple[int, int] | int  # its start and its client's port, or the span of its Activity


@dataclass(slots=True, eq=False)
class Request:
    """A request that has made calls, as it is known by one of its ids."""

    calls: list[Call] = field(default_factory=list)
    route: Route | None = None  # these two once it has ended
    end_ns: int = 0


@dataclass(slots=True, eq=False)
class Call:
    shape: Shape
    callers: Stack
    start_ns: int
    owner: Owner  # as far as its own record tells
    request_id: RequestId = 0
    request: Request | None = None
    end_ns: int = 0  # 0 if none was seen
    is_over: bool = False
    is_void: bool = False  # it has turned out to be no call, or to be counted in another way
    failed: bool = False
    until_headers: bool = False
    waited_since_ns: int = 0  # for a pooled connection
    url: bytes = b""  # as the kernel read it
    subject: int = 0  # the address of the driver's object for it

    @property
    def is_of_running_request(self) -> bool:
        return self.request is not None and not self.request.end_ns

    def end(self, time_ns: int, *, failed: bool = False) -> None:
        self.end_ns, self.is_over, self.failed = time_ns, True, self.failed or failed
