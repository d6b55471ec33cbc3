"""The function around each F# closure. Its name may not tell, but the IL that makes the closure does."""

from __future__ import annotations

import functools
from collections import defaultdict

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.schema import Table
from dotnet_bpf.formats.ecma335.signature import parse_type
from dotnet_bpf.formats.fsharp import CORE_LIBRARY, parse_closure
from dotnet_bpf.symbols.managed.assemblies import Assemblies, Assembly

MAX_METHODS = 200_000  # a larger assembly would take many seconds
_MAX_SEARCHED = 256  # closures on the way out of one


class Closures:
    """It reads an assembly's IL once, when the first of its closures is asked about."""

    def __init__(self, assemblies: Assemblies) -> None:
        self._assemblies = assemblies
        self._makers = functools.cache(self._read)

    def function_around(self, assembly: str, qualified_name: str) -> str:
        """As `Type::Method`. Empty if the method is no closure's, or if not exactly one function leads to it."""
        closure = _closure_of(qualified_name)
        makers = self._makers(assembly) if closure and assembly and assembly != CORE_LIBRARY else {}
        seen, pending, functions = {closure}, [closure], set()
        while pending and len(seen) < _MAX_SEARCHED:
            for maker in makers.get(pending.pop(), ()):
                if not (outer := _closure_of(maker)):
                    functions.add(maker)
                elif outer not in seen:
                    seen.add(outer)
                    pending.append(outer)
        return functions.pop() if len(functions) == 1 and not pending else ""

    def _read(self, name: str) -> dict[str, set[str]]:
        assembly = self._assemblies.named(name)
        if assembly is None or assembly.metadata.count(Table.METHOD_DEF) > MAX_METHODS:
            return {}
        try:
            return closure_makers(assembly)
        except FormatError as error:
            assembly.report_damage(error)
            return {}


def closure_makers(assembly: Assembly) -> dict[str, set[str]]:
    """For each closure, the methods whose IL refers to it. Raises FormatError."""
    names = dict(assembly.definitions.qualified_names())
    closures = {Table.METHOD_DEF << 24 | row: closure for row, name in names.items() if (closure := _closure_of(name))}
    closures |= _other_tokens(assembly, closures)
    makers: defaultdict[str, set[str]] = defaultdict(set)
    for row, rva in enumerate(assembly.metadata.column(Table.METHOD_DEF, 0), 1):
        code = assembly.pe.read(*il.read_header(assembly.pe, rva)) if rva else b""
        for token in closures.keys() & il.likely_tokens(code):
            makers[closures[token]].add(names[row])
    return makers


def _other_tokens(assembly: Assembly, of_methods: dict[int, str]) -> dict[int, str]:
    """The closures by their types, by the fields that hold their only instances, and by their instantiations."""
    metadata, found = assembly.metadata, {}
    for row in range(1, assembly.definitions.type_count + 1):
        if closure := _closure_of(f"{assembly.definitions.type_name(Table.TYPE_DEF << 24 | row)}::"):
            found[Table.TYPE_DEF << 24 | row] = closure
            found |= {Table.FIELD << 24 | field: closure for field in metadata.members(Table.TYPE_DEF, row, 4)}
    for row, blob in enumerate(metadata.column(Table.TYPE_SPEC, 0), 1):
        if closure := found.get(parse_type(metadata.blob(blob)).token, ""):
            found[Table.TYPE_SPEC << 24 | row] = closure
    for table, owners in ((Table.MEMBER_REF, found), (Table.METHOD_SPEC, of_methods)):
        rows = enumerate(metadata.rows(table), 1)
        found |= {table << 24 | row: owners[each[0]] for row, each in rows if each[0] in owners}
    return found


def _closure_of(qualified_name: str) -> str:
    """What all methods of one closure share: its class, or an inner function's own name. Empty for any other."""
    if "@" not in qualified_name or not parse_closure(qualified_name):
        return ""
    owner = qualified_name.partition("::")[0]
    return owner if parse_closure(f"{owner}::") else qualified_name
