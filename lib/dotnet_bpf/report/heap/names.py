"""The state machines on a heap, under the names of their methods."""

from __future__ import annotations

import functools
import re

from dotnet_bpf.analysis.source_names import MAX_NAME, source_name

_BOX = re.compile(r"(?:System\.Runtime\.CompilerServices\.\w+\+)?(?:DebugFinalizableAsync|Async)?StateMachineBox<(.*)>")
_MACHINE = re.compile(r"((?:[^<>,]|<>)*<[^,]+?>d(?:__\d+)?)(?:<.*>)?")  # and its type arguments
_FSHARP_MACHINE = re.compile(r"([^,]+?@\d+(?:-\d+)?)(?:<.*>)?")  # only its box tells it from a closure


@functools.lru_cache(maxsize=1 << 16)
def shown_type(name: str) -> str:
    """The task of a suspended call is `async App.Job::Run`. An iterator is `state machine App.Job::Items`."""
    if (">d" not in name and "@" not in name) or len(name) > MAX_NAME:
        return name
    box = _BOX.fullmatch(name)
    inner = _last_argument(box[1]) if box else name
    if not (machine := _MACHINE.fullmatch(inner) or (box and _FSHARP_MACHINE.fullmatch(inner))):
        return name
    # Before .NET 6 a nested type lacks the name of the type around it.
    body = f"{machine[1]}::MoveNext" if "+" in machine[1] else f"?+{machine[1]}::MoveNext"
    method = source_name(body)
    return name if method == body else f"{'async' if box else 'state machine'} {method.removeprefix('?::')}"


def _last_argument(arguments: str) -> str:
    depth = 0
    for at in reversed(range(len(arguments))):
        depth += (arguments[at] in ">]") - (arguments[at] in "<[")
        if arguments[at] == "," and not depth:
            return arguments[at + 1 :]
    return arguments
