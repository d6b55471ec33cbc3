"""Which assemblies are the application's, in profiles that were read from files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import accumulate

from dotnet_bpf.analysis.categories import is_managed
from dotnet_bpf.model import Frame, Profile
from dotnet_bpf.model.own_code import OwnPatterns

_MAX_NAMESPACES = 16


def own_assemblies(frames: Iterable[Frame]) -> dict[str, bool]:
    """For each assembly that the frames tell of, whether it is the application's. In one process is enough."""
    return dict(sorted({(frame.module, frame.own) for frame in frames if frame.module and frame.own is not None}))


def with_owners(profile: Profile, known: Mapping[str, bool], patterns: OwnPatterns) -> Profile:
    """The patterns outrank what a frame says, and that outranks what is `known` of its assembly."""
    changed = {}
    for frame in filter(is_managed, profile.frames):
        answers = patterns.is_own(*assembly_names(frame.module, frame.name)), frame.own, known.get(frame.module)
        if (own := next((each for each in answers if each is not None), None)) != frame.own:
            changed[frame] = frame._replace(own=own)
    return profile.map_stacks(lambda stack: tuple(map(changed.get, stack, stack))) if changed else profile


def assembly_names(assembly: str, name: str) -> Iterable[str]:
    """Where a file tells no assembly, it is taken to be named after one of the namespaces around the method or type."""
    if assembly:
        return [assembly]
    return accumulate(name.partition("::")[0].split(".")[:_MAX_NAMESPACES], "{}.{}".format)
