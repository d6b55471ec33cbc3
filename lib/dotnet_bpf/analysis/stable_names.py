"""Names that differ from one run of a program to the next, made the same."""

from __future__ import annotations

import re

from dotnet_bpf.analysis.categories import is_managed
from dotnet_bpf.model import Frame, Profile

# A number that counts what was generated before, or a GUID, as in the names of Dapper's methods.
_GENERATED = r"""(?x) (?<=^dynamicClass::lambda_method)\d+ | (?<=^dynamicClass::Regex)\d+(?=_)
    | (?<=^generatedProxy)_\d+ | (?<=Proxy)_\d+(?=::)
    | [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} | [0-9a-f]{32} """
_LINE = r"(?<=@)(?!1\b)\d+(-\d+)?"  # of an F# closure, which any edit above it moves
_ROOT_ID = r"(?<=.)/\d+$"  # of a thread or a process


def with_stable_names(profile: Profile) -> Profile:
    """`lambda_method59` and `lambda_method1` are both `lambda_method`. Their callers and callees tell them apart."""
    stable = {frame: _stable(frame) for frame in profile.frames}
    if all(frame == other for frame, other in stable.items()):
        return profile
    return profile.map_stacks(lambda stack: tuple(map(stable.__getitem__, stack)))


def _stable(frame: Frame) -> Frame:
    name = re.sub(_LINE, "0", re.sub(_GENERATED, "", frame.name)) if is_managed(frame) else frame.name
    return frame._replace(name=re.sub(_ROOT_ID, "", name))
