"""Names for the runtime's own handles, MethodDesc and MethodTable, read from the memory of CoreCLR 6 or later."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Sequence

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.definitions import MAX_NAME_LENGTH, Definitions
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import MAX_SIGNATURE_BYTES, Element, parse_method
from dotnet_bpf.formats.method_name import PRIMITIVES
from dotnet_bpf.model import Method
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout
from dotnet_bpf.runtime.coreclr.loading.emitted import EmittedModules
from dotnet_bpf.runtime.coreclr.loading.metadata import Modules

MAX_TYPES_IN_A_NAME = 256
DYNAMIC_OWNER = "dynamicClass"  # as the runtime calls it

_SUFFIXES = {Element.POINTER: "*", Element.BY_REFERENCE: "&", Element.VECTOR: "[]"}
_SHORT_NAME = 64
_PRIMITIVES = dict(zip((*range(0x01, 0x0F), 0x16, 0x18, 0x19, 0x1C), (names[0] for names in PRIMITIVES), strict=True))


class TypeSystem:
    """A reader of the runtime's handles. It keeps only modules' metadata. A handle that leads nowhere has no name."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self._layout = layout
        self._table = layout.method_table
        self._modules = Modules(memory, layout)
        self._emitted = EmittedModules(memory, layout)
        self._module_at = self._modules.at
        self._known_arguments: dict[int, str] | None = None

    def for_one_listing(self) -> TypeSystem:
        """A quicker reader that reads each handle once. It must not be kept, since unloading frees handles."""
        brief = copy.copy(self)
        brief._module_at, brief._known_arguments = functools.cache(self._modules.at), {}
        return brief

    def method(self, method_desc: int) -> Method | None:
        try:
            return self._method(method_desc)
        except FormatError:
            return None

    def type_name(self, method_table: int) -> str | None:
        """As the runtime prints it: System.Collections.Generic.List`1[System.Int32]."""
        try:
            return self._type_name(method_table & ~self._layout.object.gc_bits, [])
        except FormatError:
            return None

    def method_arguments(self, method_desc: int, arity: int) -> tuple[str, ...]:
        """The names of a generic method's own type arguments. It is empty if they cannot be read."""
        with contextlib.suppress(FormatError):
            handles, count = self._memory.members(method_desc, *self._layout.instantiated_method_desc)
            names = tuple(filter(None, map(self.type_name, self._memory.array(handles, arity))))
            return names if len(names) == count == arity else ()
        return ()

    def method_rows(self, method_descs: Sequence[int]) -> list[tuple[int, int]]:
        """The address of each method's module, and its MethodDef row. It is for many methods at once.

        A dynamic method has row 0, and a handle that leads nowhere has module 0.
        """
        shape, chunk = self._layout.method_desc, self._layout.method_desc_chunk
        descs = self._memory.members_of_each(method_descs, shape.low_token, shape.chunk_index, shape.flags)
        owners = [at - WORD * place - chunk.size for at, (_, place, _) in zip(method_descs, descs, strict=True)]
        distinct = list(set(owners))
        heads = self._memory.members_of_each(distinct, chunk.method_table, chunk.high_token)
        chunks, modules = dict(zip(distinct, heads, strict=True)), self._modules_of(list({table for table, _ in heads}))
        bits, kind_bits, dynamic = shape.token_bits, shape.kind_bits, shape.dynamic_kind
        low_mask = (1 << bits) - 1
        return [
            (modules[table], 0 if flags & kind_bits == dynamic else (high << bits | low & low_mask) & ROW_MASK)
            for (low, _, flags), (table, high) in zip(descs, map(chunks.__getitem__, owners), strict=True)
        ]

    def dynamic_names(self, method_descs: Sequence[int]) -> list[str]:
        """The names of many dynamic methods. One that has been freed has an empty name."""
        addresses = self._memory.pointers([at + self._layout.dynamic_method_desc.name.offset for at in method_descs])
        data = self._memory.read_many(addresses, _SHORT_NAME)
        names = (data[at : at + _SHORT_NAME].partition(b"\0")[0] for at in range(0, len(data), _SHORT_NAME))
        return [
            name.decode(errors="replace") if len(name) < _SHORT_NAME else self._memory.string(address)
            for name, address in zip(names, addresses, strict=True)
        ]

    def module_names(self, modules: Sequence[int]) -> list[tuple[int, str]]:
        """Where each module's name lies, which is in its metadata, and that name."""
        addresses = self._memory.pointers([module + self._layout.module.name.offset for module in modules])
        return [(address, self._memory.string(address)) for address in addresses]

    def definitions(self, module: int, token: int) -> Definitions | None:
        """A module's metadata. If the program emits the module, it is as new as this token."""
        try:
            return self._module_at(module).definitions or self._emitted.definitions(module, token)
        except FormatError:
            return None

    def row_of(self, method_table: int) -> int:
        """A type's TypeDef row. Raises FormatError, as do the next two."""
        return self._memory.member(method_table, self._table.flags2) >> self._table.row_shift

    def module_of(self, method_table: int) -> int:
        """The module that defines a type."""
        flags, module, link = self._memory.members(
            method_table, self._table.flags, self._table.module, self._table.class_or_canonical
        )
        if not (self._table.module_override_flag and self._is_generic(flags)):
            return module
        canonical = self._canonical(method_table, link)
        optional = self._memory.members(canonical, self._table.flags2, self._table.virtuals)
        return self._memory.pointer(self._module_slot(canonical, *optional))

    def arguments_of(self, method_table: int) -> tuple[int, ...]:
        """The handles of a type's own type arguments."""
        memory, info = self._memory, self._layout.generics_dict_info
        if not self._is_generic(memory.member(method_table, self._table.flags)):
            return ()
        dictionaries = memory.member(method_table, self._table.per_instantiation)
        depth, count = memory.members(dictionaries - info.size, info.dictionaries, info.arguments)
        return memory.array(memory.pointer(dictionaries + WORD * (depth - 1)), count)  # its bases' come first

    def _method(self, method_desc: int) -> Method:
        shape, chunk = self._layout.method_desc, self._layout.method_desc_chunk
        low, place, flags = self._memory.members(method_desc, shape.low_token, shape.chunk_index, shape.flags)
        owner = method_desc - WORD * place - chunk.size
        method_table, high = self._memory.members(owner, chunk.method_table, chunk.high_token)
        address = self.module_of(method_table)
        module = self._module_at(address)
        if flags & shape.kind_bits == shape.dynamic_kind:
            return self._dynamic_method(method_desc, module.name)
        token = Table.METHOD_DEF << 24 | (high << shape.token_bits | low & (1 << shape.token_bits) - 1) & ROW_MASK
        definitions = module.definitions or self._emitted.definitions(address, token)
        if definitions is None:
            return Method(module.name, "", f"[method {token:#010x} emitted in {module.name}]", token=token)
        method = definitions.method(token)
        if self._is_async_variant(method_desc, flags) and not definitions.is_runtime_async(token):
            return Method(module.name, DYNAMIC_OWNER, f"IL_STUB_AsyncThunk_{method.name}")  # it calls the true body
        return method._replace(type_arguments=self._type_arguments(method_table, []))

    def _is_async_variant(self, method_desc: int, flags: int) -> bool:
        shape = self._layout.method_desc
        if not flags & shape.has_async_data:
            return False
        size = shape.instantiated_size if flags & shape.kind_bits == shape.instantiated_kind else shape.size
        size += sum(slot_size for flag, slot_size in shape.slot_sizes if flags & flag)
        return bool(self._memory.member(method_desc + size, shape.async_signature))

    def _dynamic_method(self, method_desc: int, module_name: str) -> Method:
        members = *self._layout.stored_sig_method_desc, self._layout.dynamic_method_desc.name
        signature, size, name_address = self._memory.members(method_desc, *members)
        if not (name := self._memory.string(name_address)):
            raise FormatError("a dynamic method has been freed")
        blob = self._memory.read_some(signature, min(size, MAX_SIGNATURE_BYTES))
        return Method(module_name, DYNAMIC_OWNER, name, "", *_spell_dynamic_signature(blob))

    def _type_name(self, handle: int, visited: list[int]) -> str:
        visited.append(handle)
        if len(visited) > MAX_TYPES_IN_A_NAME:
            raise FormatError("a type's name has no end")
        shape, pointer = self._table, self._layout.param_type_desc
        if handle & pointer.handle_flag:
            element, held = self._memory.members(handle - pointer.handle_flag, pointer.element_type, pointer.argument)
            if element not in _SUFFIXES:
                raise FormatError("a type has no name")
            return self._type_name(held, visited) + _SUFFIXES[Element(element)]
        flags, base_size, flags2 = self._memory.members(handle, shape.flags, shape.base_size, shape.flags2)
        if flags & shape.category_bits == shape.array:
            element_name = self._type_name(self._memory.member(handle, shape.per_instantiation), visited)
            rank = 1 if flags & shape.vector else min(32, (base_size - self._layout.array.vector_base_size) // WORD)
            return f"{element_name}[{',' * (rank - 1)}]"
        address, token = self.module_of(handle), Table.TYPE_DEF << 24 | flags2 >> shape.row_shift
        module = self._module_at(address)
        definitions = module.definitions or self._emitted.definitions(address, token)
        if definitions is None:
            return f"[type {token:#010x} emitted in {module.name}]"
        return definitions.type_name(token) + self._type_arguments(handle, visited)

    def _type_arguments(self, method_table: int, visited: list[int]) -> str:
        known = {} if self._known_arguments is None else self._known_arguments
        if method_table not in known:
            names = [self._type_name(handle, visited) for handle in self.arguments_of(method_table)]
            known[method_table] = f"[{','.join(names)}]" if names else ""
        if len(known[method_table]) > MAX_NAME_LENGTH:
            raise FormatError("a type's name has no end")
        return known[method_table]

    def _modules_of(self, method_tables: list[int]) -> dict[int, int]:
        """`module_of` for many at once."""
        memory, shape = self._memory, self._table
        slots = {table: table + shape.module.offset for table in method_tables}
        if shape.module_override_flag:
            rows = memory.members_of_each(method_tables, shape.flags, shape.class_or_canonical)
            heads = zip(method_tables, rows, strict=True)
            canonical = {it: self._canonical(it, link) for it, (flags, link) in heads if self._is_generic(flags)}
            rows = memory.members_of_each(list(canonical.values()), shape.flags2, shape.virtuals)
            slots |= {it: self._module_slot(canonical[it], *row) for it, row in zip(canonical, rows, strict=True)}
        return dict(zip(slots, memory.pointers(list(slots.values())), strict=True))

    def _canonical(self, method_table: int, link: int) -> int:
        return link & ~self._table.canonical_bits if link & self._table.canonical_bits else method_table

    def _module_slot(self, canonical: int, flags2: int, virtuals: int) -> int:
        """Up to .NET 8, an instantiation belongs to the module of one of its arguments."""
        shape = self._table
        if not flags2 & shape.module_override_flag:
            return canonical + shape.module.offset
        # Optional slots are packed in the order of their flags: two before the virtual table, the rest after it.
        index = (flags2 & shape.module_override_flag - 1).bit_count()
        virtual_chunks = (virtuals + 7) // 8 if index >= 2 else 0
        return canonical + shape.per_instantiation.offset + WORD * (index + virtual_chunks)

    def _is_generic(self, flags: int) -> bool:
        return not flags & self._table.has_components and bool(flags & self._table.generic_bits)


@functools.lru_cache(maxsize=1024)
def _spell_dynamic_signature(blob: bytes) -> tuple[str, str]:
    """The parameters and the result, if all are primitive. As in the runtime's events, other types have no names."""
    with contextlib.suppress(FormatError, KeyError):
        signature = parse_method(blob)
        returns, *parameters = (_PRIMITIVES[each.element] for each in (signature.returns, *signature.parameters))
        return f"({','.join(parameters)})", returns
    return "", ""
