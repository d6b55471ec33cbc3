"""Showing the runtime's own work by its name alone."""

from __future__ import annotations

from dotnet_bpf.analysis.categories import Category, category
from dotnet_bpf.model import Frame, FrameKind, Profile, Stack
from dotnet_bpf.model.stack import has_symbol

_NATIVE = (FrameKind.NATIVE, FrameKind.UNKNOWN)


def collapse_activities(profile: Profile) -> Profile:
    """Each frame such as `[GC]` takes the place of the native frames that it explains. The kernel's frames stay.

    Where the runtime's symbols were at hand, those frames say more than it does, so they stay too.
    """
    frames = profile.frames
    activities = {frame for frame in frames if frame.kind is FrameKind.ACTIVITY}
    if not activities:
        return profile
    bare = {frame for frame in frames if not has_symbol(frame) and category(frame) is Category.RUNTIME}
    return profile.map_stacks(lambda stack: stack if activities.isdisjoint(stack) else _collapse(stack, bare))


def ends_without_name(stack: Stack) -> bool:
    """Whether the leaf is `[unknown]` or a bare offset, in a run of native frames that no activity explains."""
    if has_symbol(stack[0]):
        return False
    above = next((frame for frame in stack if frame.kind not in _NATIVE), None)
    return above is None or above.kind is not FrameKind.ACTIVITY


def _collapse(stack: Stack, bare: set[Frame]) -> Stack:
    kept: list[Frame] = []
    run_start = 0
    for frame in stack:
        if frame.kind is FrameKind.ACTIVITY and not bare.isdisjoint(kept[run_start:]):
            del kept[run_start:]
        kept.append(frame)
        if frame.kind not in _NATIVE:
            run_start = len(kept)
    return tuple(kept)
