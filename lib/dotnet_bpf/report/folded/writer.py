"""Folded stacks: `root;...;leaf WEIGHT`, one a line."""

from __future__ import annotations

import functools
import re
from collections import Counter

from dotnet_bpf.model import UNKNOWN_FRAME, Frame, Profile
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style


def folded_text(profile: Profile, annotate: bool = False) -> str:
    """Sorted lines, each ended by a newline. Stacks that read the same are one line."""
    return "".join(f"{stack} {weight}\n" for stack, weight in sorted(_weights(profile, annotate).items()))


def write(profile: Profile, style: Style) -> bytes:
    return folded_text(profile, style.annotate).encode()


def write_difference(before: Profile, after: Profile, style: Style) -> bytes:
    """Two weights a line, which flamegraph.pl draws as a differential."""
    old, new = _weights(before, style.annotate), _weights(after, style.annotate)
    return "".join(f"{stack} {old[stack]} {new[stack]}\n" for stack in sorted(old.keys() | new.keys())).encode()


def _weights(profile: Profile, annotate: bool) -> Counter[str]:
    @functools.cache
    def field(frame: Frame) -> str:
        # The format has no escapes, and a name that ends in a space and a number would be read as a second weight.
        return re.sub(r" (?=\d+(\.\d*)?$)", "_", frame_label(frame, annotate).replace(";", ":").strip()) or "[unnamed]"

    weights: Counter[str] = Counter()
    for stack, weight in profile.stacks.items():
        if weight:
            weights[";".join(map(field, reversed(stack))) or UNKNOWN_FRAME.name] += weight
    return weights
