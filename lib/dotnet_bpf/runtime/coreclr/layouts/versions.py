"""How each release of CoreCLR differs from the next, and arm64 from x86-64."""

from __future__ import annotations

from typing import Any

from dotnet_bpf.arch import machine
from dotnet_bpf.process.memory import Member
from dotnet_bpf.runtime.coreclr.layouts.members import u8, u32, word
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature, Layout


def changed(layout: Layout, features: Feature | None = None, **structures: dict[str, Any]) -> Layout:
    """A layout with other values. A plain number for a member is its offset."""
    replaced: dict[str, Any] = {"features": layout.features if features is None else features}
    for name, values in structures.items():
        old = getattr(layout, name)
        moved = {
            key: getattr(old, key)._replace(offset=value)
            for key, value in values.items()
            if isinstance(getattr(old, key), Member) and isinstance(value, int)
        }
        replaced[name] = old._replace(**values | moved)
    return layout._replace(**replaced)


_NET10 = Layout()
_NET9 = changed(
    _NET10,
    method_desc=dict(has_async_data=0),
    dynamic_method_desc=dict(handle_in_resolver=16),
    module=dict(
        from_list_element=(16,),
        to_loader_allocator=(248,),
        name=0x108,
        pe_assembly=0x118,
        type_map=0x270,
        instantiations=0x328,
        inlining=0x448,
    ),
    debug_info=dict(patchpoints_size=32, patchpoint_locals=8, has_bit_fields=False),
    event_pipe=dict(provider=24, event_id=32),
    thread_store=dict(first_link=160),
    thread=dict(local_data=928),
)
_NET8 = changed(
    _NET9,
    method_table=dict(row_shift=16, module_override_flag=0x10, loader_module=None),
    statics=dict(in_module=word(0x4C8)),
    ee_class=dict(register_count=20, register_classes=24),
    param_type_desc=dict(argument=8),
    method_desc=dict(code_data=None),
    instantiated_method_desc=dict(arguments=16, arity=26),
    stored_sig_method_desc=dict(signature=8, signature_size=16),
    dynamic_method_desc=dict(name=24, resolver=32),
    module=dict(from_list_element=(24,), pe_assembly=0x110, type_map=0x2F0, instantiations=0x3C8, inlining=0x540),
    thread=dict(
        top_frame=16,
        managed_id=32,
        blocking_lock=80,
        link=232,
        stack_top=248,
        stack_limit=256,
        os_id=424,
        handle=432,
        last_thrown=464,
        is_fatal_error=472,
        local_data=None,
        blocking_info=word(1192),
        to_statics=(1080, 0, 16, 0),
    ),
    blocking_info=dict(kind=16, timeout=20),
    inlined_call_frame=dict(sp=32, return_address=40, bp=48),
    exception_object=dict(first_own_field=120),
)
_NET7 = changed(
    _NET8,
    Feature.ALL & ~Feature.LOCKS,
    method_desc=dict(token_bits=13, is_tiered=0x20 << 24),
    module=dict(name=0x100, pe_assembly=0x108, instantiations=0x3E8),
    type_hash_table=dict(words_before_buckets=2),
    range_section=dict(next=word(24), flags=0x28, heap=0x30),
    gc_dac_vars=dict(bookkeeping=None),
    generation=dict(free_before_end=96),
    dynamic_data=dict(size=176, last_duration=152),
)
_NET6 = changed(
    _NET7,
    dac_table=dict(is_relative=True),
    statics=dict(in_module=0x4E8),
    param_type_desc=dict(argument=16),
    method_desc=dict(token_bits=14),
    module=dict(
        to_loader_allocator=(40, 64),
        from_list_element=(32,),
        name=8,
        pe_assembly=0x10,
        type_map=0x288,
        instantiations=0x3D0,
        inlining=0x568,
    ),
    type_hash_table=dict(bucket_count=u32(24), entry_count=28, words_before_buckets=0),
    emitted_metadata=dict(
        importer=0x20, table_pools=0x570, table_pool_size=0x58, string_pool=0x1650, blob_pool=0x16D8, guid_pool=0x17D8
    ),
    debug_info=dict(patchpoints_size=None),
    inline_map=dict(allocator=144, entries=16, is_managed=True),
    thread=dict(managed_id=24),
    gc_heap_interface=dict(total_pause=81),
)
_OLDER = changed(_NET6, Feature.NONE)

_AFTER_THE_THREADS_LOCK = (
    "link",
    "stack_top",
    "stack_limit",
    "os_id",
    "handle",
    "last_thrown",
    "is_fatal_error",
    "local_data",
)

BY_MAJOR = {2: _OLDER, 3: _OLDER, 5: _OLDER, 6: _NET6, 7: _NET7, 8: _NET8, 9: _NET9, 10: _NET10}


def on_cpu(layout: Layout, cpu: str) -> Layout:
    if cpu != "aarch64":
        return layout
    code_header = dict(end=None, unwind_info=40, function_size=8, length_bits=0x3FFFF, instruction_size=4)
    if layout != _NET10:
        # Up to .NET 9, all that follows a lock in a structure moves with the CPU, and no such release was at hand.
        return changed(layout._replace(has_table=False), Feature.NONE, real_code_header=code_header)
    later = {name: getattr(layout.thread, name).offset + 40 for name in _AFTER_THE_THREADS_LOCK}
    return changed(layout, real_code_header=code_header, ee_class=dict(base_size_padding=u8(49)), thread=later)


WITH_TABLE = [major for major, layout in BY_MAJOR.items() if on_cpu(layout, machine.NAME).has_table]  # for this CPU


def known_releases(first: int) -> str:
    """For a message: those from `first` on that have a table."""
    known = [major for major in WITH_TABLE if major >= first]
    return f".NET {known[0]} to {known[-1]}" if known[1:] else f".NET {known[0]} on {machine.TITLE}"


def constants_for_bpf(layout: Layout) -> dict[str, int]:
    """What the BPF programs are compiled with, in bpf/coreclr.h. All releases that they read must agree on it."""
    table = layout.method_table
    return {
        "BASE_SIZE_AT": table.base_size.offset,
        "ROW_AT": table.flags2.offset,
        "PARENT_AT": table.parent.offset,
        "CANONICAL_TABLE_AT": table.class_or_canonical.offset,
        "DICTIONARIES_AT": table.per_instantiation.offset,
        "CANONICAL_BITS": table.canonical_bits,
        "HAS_COMPONENTS": table.has_components,
        "FIELD_DESCS_AT": layout.ee_class.fields.offset,
        "FIELD_OFFSET_AT": layout.field_desc.offset_and_type.offset,
        "FIELD_OFFSET_BITS": (1 << layout.field_desc.type_shift) - 1,
        "GC_BITS": layout.object.gc_bits,
        "FIRST_FIELD_AT": layout.object.first_field,
        "STRING_LENGTH_AT": layout.string.length.offset,
        "STRING_TEXT_AT": layout.string.text.offset,
        "ARRAY_ITEMS_AT": layout.array.elements.offset,
        "CODE_HEADER_BEFORE": -layout.real_code_header.before_code.offset,
        "LAST_STUB_BLOCK_KIND": layout.real_code_header.last_stub_kind,
    }
