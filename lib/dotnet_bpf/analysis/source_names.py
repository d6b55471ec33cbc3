"""The names that the C# and F# compilers make up, turned back into those of the source."""

from __future__ import annotations

import re

from dotnet_bpf.formats import fsharp
from dotnet_bpf.model import Stack

_STATE_MACHINE = re.compile(r"<(.+)>d(?:__\d+)?(?:`\d+)?")
_LAMBDA = re.compile(r"<(.+)>b__(?:\d+_)?(\d+)")
_LOCAL_FUNCTION = re.compile(r"<(.+)>g__([^|<>]+)\|[\d_]+")
_CLOSURE = re.compile(r"\+<>c(?:__\w+)?(?:`\d+)?$")
_TOP_LEVEL = "<Main>$"
MAX_NAME = 2048  # longer names are left as they are, which bounds the matching


def source_name(name: str, within: str = "") -> str:
    """`App+<Load>d__3::MoveNext` is `App::Load`, a lambda `App::Load.lambda#0`, a local function `App::Load.Parse`."""
    owner, separator, method = name.partition("::")
    if not separator or len(name) > MAX_NAME:
        return name
    if "@" in name or name.startswith("<StartupCode$"):
        return fsharp.written_name(name, within)
    if "<" not in name:
        return name
    outer, _, nested = owner.rpartition("+")
    if method == "MoveNext" and outer and (machine := _STATE_MACHINE.fullmatch(nested)):
        owner, method = outer, machine[1].replace("-", ".")  # the dots of an explicit interface method
    elif _method_name(method) == method:
        return name
    return f"{_CLOSURE.sub('', owner)}::{_method_name(method)}"


def source_stack(stack: Stack) -> Stack:
    return tuple(frame._replace(name=source_name(frame.name, frame.within)) for frame in stack)


def is_state_machine(name: str) -> bool:
    """Whether this is the body of an async method or an iterator, with or without its signature."""
    return ("+<" in name and name.endswith(("::MoveNext", "::MoveNext()"))) or fsharp.is_task_body(name)


def _method_name(method: str) -> str:
    inner = ""
    if found := _LAMBDA.fullmatch(method):
        method, inner = found[1], f".lambda#{found[2]}"
    elif found := _LOCAL_FUNCTION.fullmatch(method):
        method, inner = found[1], f".{found[2]}"
    return ("Main" if method == _TOP_LEVEL else method) + inner
