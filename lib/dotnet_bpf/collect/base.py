"""The interface of a collector. Each event's module has `create(request, targets) -> Collector`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from dotnet_bpf.model import RawProfile
from dotnet_bpf.model.defaults import DEFAULT_FREQUENCY, DEFAULT_MAX_RATE, DEFAULT_STORAGE_SIZE


class Request(NamedTuple):
    """What the user asked for. An event reads the fields that apply to it."""

    event: str
    frequency: int = DEFAULT_FREQUENCY
    period: int = 0  # if it is not 0, one sample in this many events, in place of the frequency
    user_frames: bool = True
    kernel_frames: bool = True
    threads: bool = False  # set RawStack.thread, to NAME/TID
    storage_size: int = DEFAULT_STORAGE_SIZE
    min_block_us: int = 1
    include_idle: bool = False
    unfreed: bool = False
    max_rate: int = DEFAULT_MAX_RATE


class Collector(Protocol):
    """A `session.Source` of raw profiles. Its targets may come, go and gain a runtime while it runs."""

    def arm(self) -> None: ...

    def descriptors(self) -> Iterable[int]: ...

    def poll(self) -> None: ...

    def disarm(self) -> None: ...

    def drain(self) -> RawProfile:
        """The stacks, and of the recording what only the collector knows. The process and the times are added later."""

    def close(self) -> None: ...
