"""Generated from bpf/abi/endings.h, which has the comments, by `make generate`."""

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_LAST_FRAMES = 200
MAX_PIECE_BYTES = 4096
MAX_COPY_RULES = 64
MAX_LAYOUTS = 16


class LastEventKind(IntEnum):
    FATAL_SIGNAL = 0
    OVERFLOW = 1
    EXIT_CALL = 2
    OOM_KILL = 3
    SIGNAL_SENT = 4
    THREAD_GONE = 5


class KernelOffsets(NamedTuple):
    tgid: int = 0
    flags: int = 0
    comm: int = 0
    group_leader: int = 0
    real_parent: int = 0
    signal: int = 0
    mm: int = 0
    live: int = 0
    signal_flags: int = 0
    group_exit_code: int = 0
    first_rss_count: int = 0
    rss_count_size: int = 0


KERNEL_OFFSETS = record_layout(KernelOffsets, "IIIIIIIIIIII")


class EndingSettings(NamedTuple):
    offsets: bytes = b""
    own_namespace: bytes = b""
    exit_has_memory: int = 0


ENDING_SETTINGS = record_layout(EndingSettings, "48s16sIxxxx")


class Runtime(NamedTuple):
    pid_namespace: bytes = b""
    first_thread_link: int = 0
    first_rule: int = 0
    link_at: int = 0
    os_id_at: int = 0
    stack_top_at: int = 0
    last_thrown_at: int = 0
    is_fatal_at: int = 0
    top_frame_at: int = 0
    call_sp_at: int = 0
    call_ip_at: int = 0
    call_bp_at: int = 0


RUNTIME = record_layout(Runtime, "16sQIIIIIIIIII")


class Sender(NamedTuple):
    time_ns: int = 0
    file_pages: int = 0
    anonymous_pages: int = 0
    shared_pages: int = 0
    pid: int = 0
    uid: int = 0
    is_kernel: int = 0
    is_receiver: int = 0
    name: bytes = b""
    parent_name: bytes = b""


SENDER = record_layout(Sender, "QQQQIIBB16s16sxxxxxx")


class LastEvent(NamedTuple):
    time_ns: int = 0
    stack: int = 0
    first_sp: int = 0
    last_sp: int = 0
    exception: int = 0
    fault_address: int = 0
    handled_address: int = 0
    handled_ip: int = 0
    kind: int = 0
    pid: int = 0
    kernel_pid: int = 0
    tid: int = 0
    signal: int = 0
    handled_signal: int = 0
    wait_status: int = 0
    is_fault: int = 0
    follows_overflow: int = 0
    skips_frames: int = 0
    has_thread: int = 0
    thread_name: bytes = b""
    sender: bytes = b""


LAST_EVENT = record_layout(LastEvent, "QQQQQQQQIIIIIIIBBBB16s80s")


class PieceHeader(NamedTuple):
    time_ns: int = 0
    address: int = 0
    pid: int = 0
    rule: int = 0


PIECE_HEADER = record_layout(PieceHeader, "QQII")


class FirstRule(IntEnum):
    NONE = 0
    EXCEPTION = 1
    JIT_BODY = 2
    STACK = 3


class LinkKind(IntEnum):
    NONE = 0
    POINTER = 1
    CODE = 2
    WORDS_BACK = 3
    ELEMENTS = 4


class CopyRule(NamedTuple):
    copy_at: int = 0
    link_at: int = 0
    copy_bytes: int = 0
    test_at: int = 0
    test_bits: int = 0
    test_value: int = 0
    count_at: int = 0
    most: int = 0
    stride: int = 0
    tests_type: int = 0
    is_test_inverted: int = 0
    link: int = 0
    flag_bits: int = 0
    linked_rule: int = 0
    next: int = 0


COPY_RULE = record_layout(CopyRule, "qqIIIIIHHBBBBBBxx")
