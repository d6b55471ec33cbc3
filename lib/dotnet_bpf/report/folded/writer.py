"""Folded stacks: `root;...;leaf WEIGHT`, one a line."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator

from dotnet_bpf.model import UNKNOWN_FRAME, Frame, Profile
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style

_LINES_A_PIECE = 1024


def folded_text(profile: Profile, annotate: bool = False) -> str:
    """Sorted lines, each ended by a newline. Stacks that read the same are one line."""
    return b"".join(write(profile, Style(annotate))).decode()


def write(profile: Profile, style: Style) -> Iterator[bytes]:
    """In pieces, since the text takes several times the memory of the stacks."""
    rows = sorted(_weights(profile, style.annotate).items())
    for first in range(0, len(rows), _LINES_A_PIECE):
        yield "".join(
            [f"{';'.join(stack)} {weight}\n" for stack, weight in rows[first : first + _LINES_A_PIECE]]
        ).encode()


def write_difference(before: Profile, after: Profile, style: Style) -> bytes:
    """Two weights a line, which flamegraph.pl draws as a differential."""
    old, new = _weights(before, style.annotate), _weights(after, style.annotate)
    stacks = sorted(old.keys() | new.keys())
    return "".join(f"{';'.join(stack)} {old[stack]} {new[stack]}\n" for stack in stacks).encode()


def _weights(profile: Profile, annotate: bool) -> Counter[tuple[str, ...]]:
    @functools.cache
    def field(frame: Frame) -> str:
        # The format has no escapes, and a name that ends in a space and a number would be read as a second weight.
        return re.sub(r" (?=\d+(\.\d*)?$)", "_", frame_label(frame, annotate).replace(";", ":").strip()) or "[unnamed]"

    weights: Counter[tuple[str, ...]] = Counter()
    for stack, weight in profile.stacks.items():
        if weight:
            weights[tuple(map(field, reversed(stack))) or (UNKNOWN_FRAME.name,)] += weight
    return weights
