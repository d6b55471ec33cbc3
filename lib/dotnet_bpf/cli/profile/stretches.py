"""The value of --time: seconds from a recording's start, or times by the clock."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import math
import re

from dotnet_bpf.analysis.timeline import ClockStretch, ClockTime, Stretch

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)"
_CLOCK = r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?)(Z|[+-]\d\d:?\d\d)?"


def parse_stretch(text: str) -> Stretch | ClockStretch:
    if (found := re.fullmatch(f"{_NUMBER}-{_NUMBER}?", text)) and float(found[1]) < float(found[2] or math.inf):
        return Stretch(float(found[1]), float(found[2] or math.inf))
    with contextlib.suppress(ValueError):
        if found := re.fullmatch(f"{_CLOCK}-(?:{_CLOCK})?", text, re.ASCII):
            date, time, zone, end_date, end_time, end_zone = found.groups()
            end = _clock_time(end_date, end_time, end_zone or zone) if end_time else None
            return ClockStretch(_clock_time(date, time, zone or end_zone), end)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not START-END in that order: seconds, such as 12-14.5, or times, such as 03:12:10-03:12:20"
    )


def _clock_time(date: str | None, time: str, zone: str | None) -> ClockTime:
    """Raises ValueError."""
    form = "%H:%M" + ":%S" * (time.count(":") - 1) + ".%f" * time.count(".") + ("%z" if zone else "")
    parsed = datetime.datetime.strptime(re.sub(r"(\.\d{6})\d+", r"\1", time) + (zone or ""), form)
    return ClockTime(parsed.timetz(), datetime.date.fromisoformat(date) if date else None)
