"""Generated from bpf/abi/offcpu.h, which has the comments, by `make generate`."""

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_THREADS = 65536
MAX_COPIED_PAGES = 4096


class WaitTag(IntEnum):
    BLOCKED = 1
    PREEMPTED = 2
    FIRST_SLEEPER = 3


class Wait(NamedTuple):
    key: bytes = b""
    began_ns: int = 0
    counted_to_ns: int = 0


WAIT = record_layout(Wait, "48sQQ")


class Window(NamedTuple):
    start_ns: int = 0
    end_ns: int = 0
    min_block_ns: int = 0
    with_preemption: int = 0


WINDOW = record_layout(Window, "QQQQ")


class Sleeper(NamedTuple):
    task: int = 0
    ip: int = 0
    sp: int = 0
    bp: int = 0
    link: int = 0
    kernel_bytes: int = 0
    kernel_frames: bytes = b""


SLEEPER = record_layout(Sleeper, "QQQQQq1016s")


class SleeperWalk(NamedTuple):
    stack: int = 0
    missing_page: int = 0


SLEEPER_WALK = record_layout(SleeperWalk, "QQ")
