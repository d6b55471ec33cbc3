"""The offsets with which the kernel follows a chain of continuations. They are the running program's own."""

from __future__ import annotations

from dotnet_bpf.abi.continuations import AsyncLayout
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries import kestrel, tasks


def link_types(clr: ClrRuntime) -> dict[int, int]:
    """The offset of the link, by MethodTable, for the types that are loaded. Raises FormatError."""
    return {owner.method_table: link.offset_in(clr) for link in tasks.LINKS if (owner := link.owner_in(clr))}


def async_layout(clr: ClrRuntime) -> AsyncLayout:
    """What belongs to types that are not loaded yet is 0. Raises FormatError."""
    box, pooled_box = (clr.type_token(CORE_LIBRARY, name) & ROW_MASK for name in (tasks.BOX, tasks.POOLED_BOX))
    if not box:
        raise FormatError(f"the runtime has no type {tasks.BOX}")
    layout = AsyncLayout(
        row_shift=clr.layout.method_table.row_shift,
        box_row=box,
        pooled_box_row=pooled_box,
        pooled_link_at=tasks.POOLED_LINK.offset_in(clr),
    )
    if (loop := kestrel.find_loop(clr)) and (connection := kestrel.ENDPOINT.owner_in(clr)):
        layout = layout._replace(
            connection_type=connection.method_table,
            kestrel_row=loop.token & ROW_MASK,
            connection_at=loop.offset(tasks.THIS_FIELD),
            endpoint_at=kestrel.ENDPOINT.offset_in(clr),
            method_at=kestrel.METHOD.offset_in(clr),
        )
    if (endpoint := kestrel.PATTERN.owner_in(clr)) and kestrel.TEMPLATE.owner_in(clr):
        layout = layout._replace(
            route_endpoint_type=endpoint.method_table,
            pattern_at=kestrel.PATTERN.offset_in(clr),
            template_at=kestrel.TEMPLATE.offset_in(clr),
            name_at=kestrel.ENDPOINT_NAME.offset_in(clr),
        )
    return layout
