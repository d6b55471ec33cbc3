"""Generated from bpf/abi/continuations.h, which has the comments, by `make generate`."""

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_ASYNC_PREFIXES = 1048576
MAX_LINK_TYPES = 32768
MAX_ROUTES = 4096
MAX_ROUTE_LENGTH = 128
AWAIT_STATE_SHIFT = 56
NO_TEMPLATE = 0xFFFFFFFF


class FrameRole(IntEnum):
    MACHINE = 0
    CLASS_MACHINE = 1
    AWAITED = 2
    KESTREL = 3
    BARRIER = 4


class AsyncFrame(NamedTuple):
    role: int = 0
    this_below_cfa: int = 0
    link_at: int = 0
    recipe: int = 0


ASYNC_FRAME = record_layout(AsyncFrame, "IiII")


class LinkKey(NamedTuple):
    method_table: int = 0
    pid: int = 0


LINK_KEY = record_layout(LinkKey, "QQ")


class AsyncLayout(NamedTuple):
    connection_type: int = 0
    route_endpoint_type: int = 0
    row_shift: int = 0
    box_row: int = 0
    pooled_box_row: int = 0
    pooled_link_at: int = 0
    kestrel_row: int = 0
    connection_at: int = 0
    endpoint_at: int = 0
    method_at: int = 0
    pattern_at: int = 0
    template_at: int = 0
    name_at: int = 0


ASYNC_LAYOUT = record_layout(AsyncLayout, "QQIIIIIIIIIIIxxxx")


class Route(NamedTuple):
    method: int = 0
    length: int = 0
    template: bytes = b""
    name: bytes = b""


ROUTE = record_layout(Route, "II256s256s")
