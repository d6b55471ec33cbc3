"""Cutting a stretch of time out of a profile."""

from __future__ import annotations

import datetime
import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, Profile, Stack, WarningCode


class ClockTime(NamedTuple):
    """A time of day, with as much more as was given."""

    time: datetime.time  # with no zone, it is local
    date: datetime.date | None = None

    def seconds_after(self, start_ns: int) -> float:
        """With no date, it is on the day that brings it nearest."""
        start = start_ns / 1e9
        day = datetime.datetime.fromtimestamp(start, self.time.tzinfo).date()
        days = [self.date] if self.date else [day + datetime.timedelta(offset) for offset in (-1, 0, 1)]
        times = (datetime.datetime.combine(it, self.time).replace(fold=fold) for it in days for fold in (0, 1))
        return min((it.timestamp() - start for it in times), key=abs)


class ClockStretch(NamedTuple):
    """A range of time by the clock, as an alert gives it."""

    start: ClockTime
    end: ClockTime | None = None

    def apply(self, profile: Profile) -> Profile:
        recording = profile.recording
        if not recording.slice_ms:
            return Stretch(0).apply(profile)
        if not recording.start_ns:
            raise Error("it does not say when it was recorded. Give seconds from its start.")
        start = self.start.seconds_after(recording.start_ns)
        end = self.end.seconds_after(recording.start_ns) if self.end else math.inf
        if end <= max(0, start) or start * 1e9 >= recording.duration_ns:
            times = (recording.start_ns / 1e9, (recording.start_ns + recording.duration_ns) / 1e9)
            first, last = (datetime.datetime.fromtimestamp(it).astimezone(self.start.time.tzinfo) for it in times)
            raise Error(f"that is no stretch of it. It lasts from {first:%Y-%m-%d %H:%M:%S} to {last:%H:%M:%S %Z}.")
        return Stretch(max(0, start), end).apply(profile)


class Stretch(NamedTuple):
    """A range of time, in seconds from the recording's start."""

    start: float
    end: float = math.inf

    def apply(self, profile: Profile) -> Profile:
        """The part of the profile in this range, widened to whole slices. A warning says which part that is."""
        recording = profile.recording
        slice_ms, length_ms = recording.slice_ms, recording.duration_ns / 1e6
        if not slice_ms:
            raise Error("it has no timeline. Record with --timeline, to a .pb.gz file.")
        if self.start * 1000 >= length_ms:
            raise Error(f"it ends at {length_ms / 1000:g} s, before {self.start:g} s.")
        start_ms = round(self.start * 1000) // slice_ms * slice_ms
        end_ms = math.ceil(round(self.end * 1000) / slice_ms) * slice_ms if self.end * 1000 < length_ms else math.inf
        by_labels = {
            labels._replace(time_ms=labels.time_ms - start_ms): weights
            for labels, weights in profile.by_labels.items()
            if start_ms <= labels.time_ms < end_ms
        }
        stacks: Counter[Stack] = Counter()
        for weights in by_labels.values():
            stacks.update(weights)
        end_ms = min(end_ms, length_ms)
        note = f"This is {start_ms / 1000:g} to {end_ms / 1000:.5g} s of a recording of {length_ms / 1000:,.1f} s."
        cut = replace(
            recording.noting(Diagnostic(WarningCode.FILTERED, note)),
            start_ns=recording.start_ns and recording.start_ns + start_ms * 10**6,
            duration_ns=round((end_ms - start_ms) * 1e6),
            histograms=[],
        )
        return Profile(cut, stacks, None, by_labels)
