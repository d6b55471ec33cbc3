"""Whole names for the types of a CoreCLR heap.

The events call a nested type just `Entry` or `<>c`. The types around it are in its assembly's metadata.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.clr_events import END_RUNDOWN_KEYWORD, LOADER_KEYWORD, RUNDOWN, RUNTIME, parse_module
from dotnet_bpf.formats.heap_events import HeapType
from dotnet_bpf.formats.nettrace import Event
from dotnet_bpf.formats.type_name import readable_type
from dotnet_bpf.process.target import Process
from dotnet_bpf.runtime.eventpipe import Provider, Session
from dotnet_bpf.symbols.assemblies import Assemblies
from dotnet_bpf.symbols.space import LiveSpace

MAX_NESTING = 32  # of type arguments; deeper ones, and longer names, stay as the runtime spells them
MAX_NAME_LENGTH = 4096
_MODULE_RUNDOWN = 154


def named_types(process: Process, types: dict[int, HeapType]) -> dict[int, str]:
    """Names by type id. A type whose assembly cannot be read keeps its short name."""
    modules = _module_names(process)
    with contextlib.closing(LiveSpace(process)) as space:
        assembly_named = functools.cache(Assemblies(space).named)

        def definition(found: HeapType) -> str:
            assembly = assembly_named(modules[found.module]) if found.module in modules else None
            with contextlib.suppress(FormatError):
                return assembly.definitions.type_name(found.token) if assembly else ""
            return ""

        return whole_names(types, definition)


def whole_names(types: dict[int, HeapType], definition: Callable[[HeapType], str]) -> dict[int, str]:
    """`definition` gives a type's name in its assembly, if that is known."""
    names: dict[int, str] = {}

    def name(identity: int, depth: int) -> str:
        if identity not in names:
            found = types[identity]
            names[identity] = readable_type(found.name)
            if depth < MAX_NESTING and all(argument in types for argument in found.arguments):
                whole = _compose(found, [name(argument, depth + 1) for argument in found.arguments], definition)
                if 0 < len(whole) <= MAX_NAME_LENGTH:
                    names[identity] = whole
        return names[identity]

    return {identity: name(identity, 0) for identity in types}


def _compose(found: HeapType, arguments: list[str], definition: Callable[[HeapType], str]) -> str:
    if found.is_array:
        rank = re.search(r"\[[,*]*\]$", found.name)
        return arguments[0] + rank[0] if arguments and rank else ""
    own, bracket, _ = found.name.partition("[")
    if bool(bracket) != bool(arguments):
        return ""
    # Two loaded assemblies may share a name, so the metadata counts only if it agrees with the event.
    if (defined := definition(found)).endswith(f"+{own}"):
        own = defined
    return readable_type(own) + (f"<{','.join(arguments)}>" if arguments else "")


def _module_names(process: Process) -> dict[int, str]:
    names = {}

    def take(event: Event) -> None:
        module, _, path = parse_module(event.payload)
        names[module] = os.path.basename(path).removesuffix(".dll").removesuffix(".exe")

    rundown, wanted = LOADER_KEYWORD | END_RUNDOWN_KEYWORD, {(RUNDOWN, _MODULE_RUNDOWN)}
    with contextlib.suppress(Error), Session(process, [Provider(RUNTIME, 0, 0)], take, wanted=wanted, rundown=rundown):
        pass  # the rundown comes when the session ends
    return names
