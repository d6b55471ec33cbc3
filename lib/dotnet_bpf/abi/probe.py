"""Generated from bpf/abi/probe.h, which has the comments, by `make generate`."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_METHODS = 1000
MAX_BODIES = 8000
MAX_MODULES = 8192
MAX_SHOWN = 8
MAX_COMPARISONS = 8
MAX_TEXT = 128
MAX_VALUES = 16384
MAX_RUNNING_CALLS = 32768
ROW_BITS = 0xFFF
AT_FIRST_INSTRUCTION = 0xFFFF
ANY_METHOD = 0xFFFFFFFF


class ProbeSettings(NamedTuple):
    hands_over: int = 0
    string_length_at: int = 0
    array_length_at: int = 0


PROBE_SETTINGS = record_layout(ProbeSettings, "III")


class Role(IntFlag):
    ENTRY = 1
    EXIT = 2
    RETURN_SITE = 4


class SiteValue(NamedTuple):
    roles: int = 0
    method: int = 0
    body: int = 0
    plan: int = 0


SITE_VALUE = record_layout(SiteValue, "IIII")


class HitCounter(IntEnum):
    ALL = 0
    BREAKPOINT = 1


class CounterKind(IntEnum):
    LATENCY = 0
    UNLISTED = 1
    UNDECIDED = 2
    SLOW_LOST = 3


class CounterKey(NamedTuple):
    epoch: int = 0
    body: int = 0
    kind: int = 0
    which: int = 0


COUNTER_KEY = record_layout(CounterKey, "IIII")


class CounterValue(NamedTuple):
    times: int = 0
    total: int = 0


COUNTER_VALUE = record_layout(CounterValue, "QQ")


class Storage(IntEnum):
    NOWHERE = 0
    REGISTER = 1
    STACK = 2
    FIELD = 3


class Reading(IntEnum):
    NOTHING = 0
    UNSIGNED = 1
    SIGNED = 2
    STRING = 3
    LENGTH = 4
    TYPE = 5
    STRING_OR_TYPE = 6


class Form(IntEnum):
    UNREADABLE = 0
    NULL = 1
    NUMBER = 2
    STRING = 3
    TYPE = 4


class Outcome(IntFlag):
    LESS = 1
    EQUAL = 2
    GREATER = 4


class Operand(NamedTuple):
    storage: int = 0
    read: int = 0
    size: int = 0
    offset: int = 0


OPERAND = record_layout(Operand, "BBBxI")


class Condition(NamedTuple):
    operand: bytes = b""
    number: int = 0
    form: int = 0
    accepts: int = 0
    follows_or: int = 0


CONDITION = record_layout(Condition, "8sQHHI")


class ReadPlan(NamedTuple):
    state: bytes = b""
    shown: bytes = b""
    conditions: bytes = b""


READ_PLAN = record_layout(ReadPlan, "8s64s192s")


class Text(NamedTuple):
    words: bytes = b""


TEXT = record_layout(Text, "256s")


class ArgumentValue(NamedTuple):
    epoch: int = 0
    body: int = 0
    argument: int = 0
    form: int = 0
    number: int = 0
    text: bytes = b""


ARGUMENT_VALUE = record_layout(ArgumentValue, "IIIIQ256s")


class FrameKey(NamedTuple):
    thread: int = 0
    sp: int = 0
    method: int = 0


FRAME_KEY = record_layout(FrameKey, "QQQ")


class RunningCall(NamedTuple):
    start_ns: int = 0
    stack: int = 0
    return_address: int = 0
    body: int = 0
    weight: int = 0


RUNNING_CALL = record_layout(RunningCall, "QQQII")


class SlowRecord(NamedTuple):
    end_ns: int = 0
    duration_ns: int = 0
    stack: int = 0
    body: int = 0
    thread: int = 0


SLOW_RECORD = record_layout(SlowRecord, "QQQII")


class WantedKey(NamedTuple):
    il: int = 0
    row: int = 0


WANTED_KEY = record_layout(WantedKey, "QQ")


class JitWord(IntEnum):
    COMPILATIONS = 0
    TELLS_OF_MODULES = 1


class NewCode(NamedTuple):
    method: int = 0
    method_desc: int = 0
    compiler: int = 0
    module: int = 0
    address: int = 0
    size: int = 0


NEW_CODE = record_layout(NewCode, "QQQQQQ")
