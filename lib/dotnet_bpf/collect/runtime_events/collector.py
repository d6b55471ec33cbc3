"""What the collectors of the runtime's own events share: a session in each target, kept as the targets come and go."""

from __future__ import annotations

import time
from collections import Counter

from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.runtime_events.aggregator import Tally
from dotnet_bpf.collect.runtime_events.stream import Stream
from dotnet_bpf.errors import Error
from dotnet_bpf.model import RawProfile, RawStack, Recording
from dotnet_bpf.runtime.eventpipe.session import FLUSH_SECONDS, start_keeper
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow, Targets


class RuntimeEvents:
    def __init__(self, request: Request, targets: Targets, tally: type[Tally]) -> None:
        self._request = request
        self._targets = targets
        self._tally = tally
        self._streams: dict[Target, Stream] = {}
        self._heard_any = False
        self._stopped_ns: int | None = None

    def arm(self) -> None:
        start_keeper()
        self._targets.wait_ready()
        self._open_streams()
        for stream in self._streams.values():
            stream.wait_started()
            if stream.failure and self._targets.follow is Follow.NONE:
                raise Error(stream.failure)

    def descriptors(self) -> list[int]:
        return []

    def poll(self) -> None:
        self._open_streams()
        for target, stream in self._streams.items():
            stream.remember_stacks()
            if target.ended:
                stream.stop()

    def disarm(self) -> None:
        self._stopped_ns = time.monotonic_ns()
        for stream in self._streams.values():
            stream.ignore_after(self._stopped_ns)
        for stream in self._streams.values():
            stream.stop()

    def drain(self) -> RawProfile:
        until_ns = self._stopped_ns or time.monotonic_ns()
        if self._stopped_ns is None:
            time.sleep(1.5 * FLUSH_SECONDS)
        recording = Recording(self._request.event, self._tally.unit, estimated=self._tally.estimated)
        stacks: Counter[RawStack] = Counter()
        for stream in self._streams.values():
            stacks.update(stream.drain(until_ns, recording))
            self._heard_any |= stream.started
        if self._stopped_ns and not self._heard_any and self._targets.follow is Follow.CHILDREN:
            raise Error(next(iter(recording.warnings), "the command started no .NET process, so it had no events."))
        self._streams = {target: stream for target, stream in self._streams.items() if not stream.finished}
        return RawProfile(recording, dict(stacks))

    def close(self) -> None:
        for stream in self._streams.values():
            stream.stop()

    def _open_streams(self) -> None:
        for target in self._targets.running:
            if target.runtime and target not in self._streams:
                self._streams[target] = Stream(target, self._request, self._tally)
