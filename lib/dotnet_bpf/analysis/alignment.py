"""Lining up the call paths of two profiles.

Inlining, tail calls and tiers give one run a library frame that the other lacks. Below it, the two would share no path.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dotnet_bpf.analysis.categories import is_managed
from dotnet_bpf.analysis.noise import Noise
from dotnet_bpf.analysis.own_code import is_own
from dotnet_bpf.model import Frame, FrameKind

_MAX_SKIPPED = 3  # managed frames in a row. Native ones do not count, since each build of a library has other offsets
_MAX_RATIO = 10  # between what a method gains by one way and loses by another, if it has only changed its way


class Row(NamedTuple):
    """One distinct stack."""

    path: tuple[int, ...]  # indexes of frames, root first
    weights: list[int]  # one, or in a difference two: after and before


def aligned(rows: list[Row], frames: Sequence[Frame], noise: Noise) -> list[Row]:
    """The rows of a difference, sorted, without the library frames that only put a method on another path.

    Every stack keeps its leaf and its application frames.
    """
    aligner, weights = _Aligner(frames, noise), defaultdict[tuple[int, ...], list[int]](lambda: [0, 0])
    pending = [(0, rows)]
    while pending:
        depth, members = pending.pop()
        if all(sums(members)):
            pending += ((depth + 1, branch) for branch in aligner.joined(_branches(members, depth), depth).values())
            members = [row for row in members if len(row.path) == depth]
        for path, (after, before) in members:
            weights[path][0] += after
            weights[path][1] += before
    return [Row(*row) for row in sorted(weights.items())]


def sums(rows: list[Row]) -> list[int]:
    return [sum(side) for side in zip(*(row.weights for row in rows), strict=True)]


def _branches(rows: list[Row], depth: int) -> dict[int, list[Row]]:
    branches = defaultdict(list)
    for row in rows:
        if len(row.path) > depth:
            branches[row.path[depth]].append(row)
    return branches


class _Aligner:
    """It looks at the callees of one frame at a time."""

    def __init__(self, frames: Sequence[Frame], noise: Noise) -> None:
        self._noise = noise
        self._is_managed = list(map(is_managed, frames))
        self._may_go = [
            not is_own(frame) if is_managed(frame) else frame.kind in (FrameKind.NATIVE, FrameKind.STUB)
            for frame in frames
        ]

    def joined(self, branches: dict[int, list[Row]], depth: int) -> dict[int, list[Row]]:
        """Where one branch has lost a method that another has gained, both are cut short to start at that method."""
        moved = {frame: side for frame, rows in branches.items() if (side := self._heavier_side(rows)) is not None}
        if len(set(moved.values())) < 2:
            return branches
        reached: list[Counter[int]] = [Counter(), Counter()]
        for frame, side in moved.items():
            for path, weights in branches[frame]:
                reached[side].update({path[at]: weights[side] for at in self._starts(path, depth)})
        gained, lost = reached
        common = {
            each for each, least in (gained & lost).items() if _MAX_RATIO * least >= max(gained[each], lost[each])
        }
        rows = [row for frame, members in branches.items() if frame not in moved for row in members]
        for frame, side in moved.items():
            rows += self._shortened(branches[frame], depth, side, common)
        return _branches(rows, depth)

    def _heavier_side(self, rows: list[Row]) -> int | None:
        """None unless the weight has doubled or halved, and by more than chance."""
        after, before = sums(rows)
        if 2 * min(after, before) > max(after, before) or self._noise.explains(before, after):
            return None
        return int(before > after)

    def _starts(self, path: tuple[int, ...], depth: int) -> Iterator[int]:
        """The places of the methods that could stand at this depth."""
        skipped = 0
        for at in range(depth, len(path)):
            if self._is_managed[path[at]]:
                yield at
                skipped += 1
            if skipped > _MAX_SKIPPED or not self._may_go[path[at]]:
                break

    def _shortened(self, rows: list[Row], depth: int, side: int, common: set[int]) -> list[Row]:
        """A frame that mostly does other work is a real change, and stays."""
        starts = [next((at for at in self._starts(row.path, depth) if row.path[at] in common), depth) for row in rows]
        passed_on = sum(row.weights[side] for row, at in zip(rows, starts, strict=True) if at > depth)
        if 2 * passed_on < sums(rows)[side]:
            return rows
        return [Row(path[:depth] + path[at:], weights) for (path, weights), at in zip(rows, starts, strict=True)]
