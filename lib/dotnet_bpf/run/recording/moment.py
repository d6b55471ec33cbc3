"""What the recorder's source hands on to be judged."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.endings.results import Death
from dotnet_bpf.run.recording.buffer import Buffer, Span
from dotnet_bpf.run.recording.spikes import Spike
from dotnet_bpf.run.triage.observation import Observation


class Review(NamedTuple):
    """The seconds since the last one. Its CPU profile is only a rough one."""

    seen: Observation


class Spiked(NamedTuple):
    seen: Observation  # of the spike's own time
    spike: Spike


class Ended(NamedTuple):
    death: Death


class Requested(NamedTuple):
    """The user wants the buffer saved."""


class Moment(NamedTuple):
    """A stretch of one target's time. The buffer can be read until the call that got it returns."""

    buffer: Buffer
    span: Span
    what: Review | Spiked | Ended | Requested
