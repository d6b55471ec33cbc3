"""The names that the F# compiler gives to what it makes of a function."""

from __future__ import annotations

import re
from typing import NamedTuple

# The fields of the state machine of a task { }.
STATE_FIELD, DATA_FIELD, AWAITER_FIELDS = "ResumptionPoint", "Data", "awaiter"
CORE_LIBRARY, TRAMPOLINE = "FSharp.Core", "Microsoft.FSharp.Control.Trampoline"  # which runs each step of an async { }

_CLOSURE = re.compile(r"([^@]+)@(\d{1,9})(?:-\d+)?T?(?:`\d+)?")
_STARTUP = re.compile(r"^<StartupCode\$[^>]*>\.\$")  # a file's own class, for what is in no module
_ANONYMOUS = re.compile(r"(clo|func|arg)\d*|Pipe #.*")
_BODIES = ("Invoke", "InvokeFast", "DirectInvoke", "Specialize", "MoveNext", "GenerateNext")


class Closure(NamedTuple):
    """A lambda, a step of a computation or an inner function: `App.Orders+price@24-1::Invoke`."""

    owner: str  # the module, or else the file
    name: str  # of the nearest `let` around it; empty if the compiler made one up
    line: int  # 0 if it is not known
    method: str  # empty for an inner function, which is no class


def parse_closure(qualified_name: str) -> Closure | None:
    owner, _, method = qualified_name.partition("::")
    outer, _, nested = owner.rpartition("+")
    if outer and (found := _CLOSURE.fullmatch(nested)):
        owner = outer
    elif found := _CLOSURE.fullmatch(method):
        method = ""
    else:
        return None
    name, line = found[1].removesuffix("$cont").replace("-", "."), int(found[2])
    if line == 1:  # it was inlined from a library, with that one's names
        return Closure(owner, "", 0, method)
    return Closure(owner, "" if _ANONYMOUS.fullmatch(name) else name, line, method)


def is_task_body(qualified_name: str) -> bool:
    return qualified_name.endswith("::MoveNext") and "@" in qualified_name and parse_closure(qualified_name) is not None


def written_name(qualified_name: str, within: str = "") -> str:
    """`Orders::price.lambda@24` for a closure, and `Orders::price` for the task { } that is its function's body.

    `within` is the method that makes the closure, if that is known.
    """
    closure = parse_closure(qualified_name)
    if closure is None:
        return _without_startup(qualified_name).removesuffix("@")
    owner, _, function = written_name(within).partition("::") if within and not parse_closure(within) else ("", "", "")
    owner = owner or _without_startup(closure.owner)
    is_inner = bool(function and closure.name) and not _is_named_after(closure.name, function)
    steps = [function, closure.name] if is_inner else [function or closure.name]
    if closure.method and closure.method not in _BODIES:
        steps.append(closure.method)  # of an object expression
    elif closure.method == "MoveNext" and closure.name and not is_inner:
        return f"{owner}::{steps[0]}"
    elif not is_inner and (closure.method or function or not closure.name):
        steps.append("lambda")
    place = f"@{closure.line}" if closure.line else ""
    return f"{owner}::{'.'.join(filter(None, steps))}{place}"


def _without_startup(name: str) -> str:
    return _STARTUP.sub("Microsoft.FSharp." if name.startswith("<StartupCode$FSharp-Core>") else "", name)


def _is_named_after(name: str, function: str) -> bool:
    """An explicit interface method and an extension have their type's name in front, in two spellings."""
    return name.rpartition(".")[2] == function.rpartition(".")[2]
