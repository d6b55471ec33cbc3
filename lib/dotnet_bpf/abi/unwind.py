"""Generated from bpf/abi/unwind.h, which has the comments, by `make generate`."""

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_TARGETS = 4096
MAX_PID_NAMESPACES = 16
MAX_USER_FRAMES = 600
MAX_KERNEL_FRAMES = 127
MAX_AWAITERS = 48
MAX_REGION_PREFIXES = 1048576
RULE_CACHE_SLOTS = 8192
SMALLEST_PAGE = 4096
LOST_STACK = 0
RULE_SAVED_BP_SHIFT = 4
RULE_WORDS_SHIFT = 12


class RuleKind(IntEnum):
    UNKNOWN = 0
    SP = 1
    BP = 2
    END = 3
    PLT = 4
    SIGNAL = 5
    METHOD = 6
    STUB = 7
    FRAMELESS = 8
    FRAMED = 9
    OSR = 10
    FAULT = 11
    LINK_SAVED = 12


class RegionKind(IntEnum):
    TABLE = 0
    WANTED = 1
    JIT_HEAP = 2
    STUBS = 3
    PLAIN = 4


class Ending(IntEnum):
    COMPLETE = 0
    BROKEN = 1
    TRUNCATED = 2
    LOST = 3


class RunSettings(NamedTuple):
    slice_ns: int = 0
    origin_ns: int = 0
    in_pid_namespace: int = 0
    kernel_frames: int = 0
    by_thread: int = 0
    by_route: int = 0
    async_stacks: int = 0


RUN_SETTINGS = record_layout(RunSettings, "QQBBBBBxxx")


class PidNamespace(NamedTuple):
    device: int = 0
    inode: int = 0


PID_NAMESPACE = record_layout(PidNamespace, "QQ")


class RegionKey(NamedTuple):
    prefix_bits: int = 0
    pid: int = 0
    address: int = 0


REGION_KEY = record_layout(RegionKey, "IIQ")


class RegionValue(NamedTuple):
    base: int = 0
    nibble_map: int = 0
    kind: int = 0
    first_row: int = 0
    row_count: int = 0
    is_collectible: int = 0


REGION_VALUE = record_layout(RegionValue, "QQIIII")


class UnwindRow(NamedTuple):
    offset: int = 0
    rule: int = 0


UNWIND_ROW = record_layout(UnwindRow, "II")


class StackHeader(NamedTuple):
    id: int = 0
    time_ns: int = 0
    wanted: int = 0
    route: int = 0
    pid: int = 0
    user_depth: int = 0
    awaited_depth: int = 0
    kernel_depth: int = 0
    awaiter_count: int = 0
    ending: int = 0


STACK_HEADER = record_layout(StackHeader, "QQQQIHHBBBxxxxx")


class CountKey(NamedTuple):
    stack: int = 0
    pid: int = 0
    epoch: int = 0
    tag: int = 0
    tid: int = 0
    thread_name: bytes = b""
    slice: int = 0
    slice_count: int = 0


COUNT_KEY = record_layout(CountKey, "QIIII16sII")


class CountValue(NamedTuple):
    weight: int = 0
    first_ns: int = 0


COUNT_VALUE = record_layout(CountValue, "QQ")
