"""Choosing a runtime's layout. One that has no table here gets the features whose contracts its descriptor offers."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from dotnet_bpf.arch import machine
from dotnet_bpf.errors import FormatError
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.layouts.descriptor import Descriptor
from dotnet_bpf.runtime.coreclr.layouts.structures import DacTable, Feature, Layout
from dotnet_bpf.runtime.coreclr.layouts.versions import BY_MAJOR, changed, constants_for_bpf, on_cpu

FIRST_DESCRIBED = 9

# By the descriptor's own version: the version of each contract that our readers follow. .NET 11 counts anew, in
# strings. Its previews had version 1, and changed their contracts without saying so.
_FOLLOWED: dict[str, Mapping[str, object]] = {
    "0": defaultdict(lambda: 1, ExecutionManager=2),
    "2": defaultdict(lambda: "c1"),
}


class _Needs(NamedTuple):
    builds_on: Feature
    contracts: str
    described: dict[str, str]  # the members of each structure. What else it uses, the contract fixes or a reader checks
    compiled: str = ""  # the constants of the BPF programs, which must still hold


_CODE = _Needs(
    Feature.NONE,
    "ExecutionManager",
    {
        "range_section": "begin end flags heap",
        "range_section_fragment": "next begin end section",
        "code_heap_list_node": "used_end map_base nibble_map",
        "real_code_header": "last_stub_kind method_desc function_count begin end unwind_info function_size",
    },
    "LAST_STUB_BLOCK_KIND",
)
_NEEDS = {
    Feature.NAMES: _Needs(
        Feature.NONE,
        "RuntimeTypeSystem Loader",
        {
            "object": "gc_bits",
            "method_table": "flags base_size flags2 module class_or_canonical per_instantiation",
            "generics_dict_info": "dictionaries arguments",
            "param_type_desc": "element_type argument",
            "method_desc": "low_token chunk_index flags token_bits size instantiated_size",
            "method_desc_chunk": "size method_table high_token",
            "instantiated_method_desc": "arguments arity",
            "stored_sig_method_desc": "signature signature_size",
            "dynamic_method_desc": "name",
            "module": "name",
        },
        "CANONICAL_TABLE_AT GC_BITS",
    ),
    Feature.TIERS: _Needs(
        Feature.NAMES,
        "CodeVersions",
        {
            "method_desc": "code_data",
            "native_code_version_node": "state_in_code_data first_in_state code next tier",
        },
    ),
    Feature.MODULES: _Needs(
        Feature.NAMES,
        "Loader",
        {
            "module": "from_list_element type_map",
            "module_lookup_map": "entries length",
            "array_list": "length first_block next_block slots elements",
        },
    ),
    Feature.FIELDS: _Needs(
        Feature.MODULES,
        "Object",
        {
            "string": "length text",
            "array": "length elements",
            "method_table": "parent auxiliary_data loader_module",
            "statics": "references primitives",
            "ee_class": "fields",
            "module": "instantiations",
            "type_hash_table": "buckets entry_count handle next",
        },
        "PARENT_AT STRING_LENGTH_AT STRING_TEXT_AT ARRAY_ITEMS_AT",
    ),
    Feature.THREADS: _Needs(
        Feature.FIELDS, "Thread", {"thread_store": "first_link", "thread": "managed_id link os_id handle"}
    ),
}


class Chosen(NamedTuple):
    layout: Layout
    variables: int | None  # the address of the table that `layout.dac_table` describes, if that is not g_dacTable


def layout_for(major: int, memory: Memory, address: int | None, cpu: str = machine.NAME) -> Chosen | None:
    """A runtime's layout, or None if it is not known. `address` is that of its descriptor."""
    known = on_cpu(BY_MAJOR[major], cpu) if major in BY_MAJOR else None
    with contextlib.suppress(FormatError):
        if address is not None:
            descriptor = Descriptor(memory, address)
            if not known:
                return from_descriptor(descriptor, on_cpu(Layout(), cpu))
            known = _with_values(known, descriptor.values(known))
    return Chosen(known, None) if known else None


def from_descriptor(descriptor: Descriptor, base: Layout) -> Chosen | None:
    """`base` gives what the contracts fix, such as the meanings of flags."""
    values = descriptor.values(base)
    layout = _with_values(base, values)
    moved = {name for name, _ in constants_for_bpf(layout).items() - constants_for_bpf(Layout()).items()}

    def is_described(name: str, key: str) -> bool:
        return f"{name}.{key}" in values or getattr(getattr(base, name), key) is None  # this CPU has no such member

    def offers(needs: _Needs) -> bool:
        followed = _FOLLOWED.get(descriptor.version)
        return (
            followed is not None
            and all(descriptor.contracts.get(name) == followed[name] for name in needs.contracts.split())
            and all(is_described(name, key) for name, keys in needs.described.items() for key in keys.split())
            and moved.isdisjoint(needs.compiled.split())
        )

    slot = descriptor.slot("ExecutionManagerCodeRangeMapAddress")
    if slot is None or not offers(_CODE):
        return None
    features = Feature.NONE
    for feature, needs in _NEEDS.items():
        if needs.builds_on in features and offers(needs):
            features |= feature
    variables = DacTable(length=descriptor.pointer_count, first_slots=descriptor.pointer_count, code_ranges_slot=slot)
    return Chosen(layout._replace(features=features, has_table=False, dac_table=variables), descriptor.pointers)


def _with_values(layout: Layout, values: Mapping[str, Any]) -> Layout:
    structures: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in values.items():
        structure, key = name.split(".")
        structures[structure][key] = value
    return changed(layout, None, **structures)
