"""Writing speedscope's JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import chain

from dotnet_bpf.model import Frame, Profile
from dotnet_bpf.model.units import measure
from dotnet_bpf.report import summary
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.text import printable


def write(profiles: Sequence[Profile], style: Style) -> bytes:
    places: dict[tuple[str, str, int], int] = {}  # tiers of one method are one frame
    frames = dict.fromkeys(chain.from_iterable(stack for profile in profiles for stack in profile.stacks))
    numbers = {frame: places.setdefault(_place(frame), len(places)) for frame in frames}
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": summary.title(profiles[0].recording),
        "exporter": "dotnet-bpf",
        "shared": {"frames": [_frame(*place) for place in places]},
        "profiles": [_sampled(profile, numbers) for profile in profiles],
    }
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def _sampled(profile: Profile, numbers: Mapping[Frame, int]) -> dict[str, object]:
    name = f"{summary.title(profile.recording)}, {summary.facts(profile)}."
    return {
        "type": "sampled",
        "name": " ".join([name, *summary.caveats(profile)]),  # its only free text
        "unit": measure(profile.recording.unit).speedscope,
        "startValue": 0,
        "endValue": profile.total,
        "samples": [list(map(numbers.__getitem__, reversed(stack))) for stack in profile.stacks],
        "weights": list(profile.stacks.values()),
    }


def _place(frame: Frame) -> tuple[str, str, int]:
    return printable(frame.name), printable(frame.file), frame.line


def _frame(name: str, file: str, line: int) -> dict[str, object]:
    return {
        "name": name,
        **({"file": file} if file else {}),
        **({"line": line} if line else {}),
    }
