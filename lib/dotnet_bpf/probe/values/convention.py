"""Where each of a method's parameters is at its first instruction."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.arch import convention
from dotnet_bpf.probe.values.shapes import Shape


class Place(NamedTuple):
    storage: Storage
    offset: int


THIS = Place(Storage.REGISTER, 0)


def place_arguments(
    parameters: Sequence[Shape], returns: Shape | None, *, has_this: bool, has_generic_context: bool
) -> list[Place | Shape]:
    """For each parameter, its place, or else the type before it whose unknown size hides that place."""
    if returns and not returns.size:
        return [returns] * len(parameters)
    known = list(takewhile(lambda shape: shape.size, parameters))
    result_buffer = bool(returns and not returns.float_words)
    passed = (convention.Passed(shape.size, shape.float_words) for shape in known)
    located = convention.locate(passed, hidden=has_this + result_buffer + has_generic_context)
    hidden = parameters[len(known) :]
    return [*(Place(*place) for place in located), *(hidden[0] for _ in hidden)]
