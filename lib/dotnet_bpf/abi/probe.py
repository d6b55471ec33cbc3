"""Generated from bpf/abi/probe.h, which has the comments, by `make generate`."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_METHODS = 1000
MAX_BODIES = 8000
MAX_MODULES = 8192
MAX_SHOWN = 9
MAX_COMPARISONS = 8
MAX_STEPS = 6
MAX_TEXT = 128
MAX_SEARCHED = 512
MAX_SEARCHES = 3
MAX_SOUGHT = 64
MAX_VALUES = 16384
MAX_RUNNING_CALLS = 32768
MAX_AWAITS = 32
DECIMAL_SCALES = 32
ROW_BITS = 0xFFF
AT_FIRST_INSTRUCTION = 0xFFFF
MAX_COUNTED_TYPES = 1024
NO_STATE = 0xFFFFFFFF
UNKNOWN_STATE = 0xFFFFFFFE
ANY_METHOD = 0xFFFFFFFF


class ProbeSettings(NamedTuple):
    hands_over: int = 0
    string_length_at: int = 0
    array_length_at: int = 0
    shown: int = 0
    grouped_by: int = 0
    sends_every_call: int = 0
    slower_than_ns: int = 0
    accepted: bytes = b""


PROBE_SETTINGS = record_layout(ProbeSettings, "IIIIIIQ256s")


class Role(IntFlag):
    ENTRY = 1
    EXIT = 2
    RETURN_SITE = 4
    RUN_START = 8
    RUN_END = 16
    SUCCESS = 32
    FAILURE = 64


class SiteValue(NamedTuple):
    roles: int = 0
    method: int = 0
    body: int = 0
    plan: int = 0
    weight: int = 0
    since_ns: int = 0
    this_below_cfa: int = 0
    entry_above_bp: int = 0


SITE_VALUE = record_layout(SiteValue, "IIIIQQqQ")


class HitCounter(IntEnum):
    ALL = 0
    BREAKPOINT = 1
    WITH_COOKIE = 2


class CounterKind(IntEnum):
    LATENCY = 0
    UNLISTED = 1
    UNGROUPED = 2
    UNDECIDED = 3
    STACKLESS = 4
    UNSENT = 5
    AWAIT = 6
    WAITS = 7
    COMPLETION = 8
    AT_ONCE = 9
    WEIGHTED_CALLS = 10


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


class Action(IntEnum):
    NONE = 0
    FOLLOW = 1
    TEST = 2


class Step(NamedTuple):
    action: int = 0
    offset: int = 0


STEP = record_layout(Step, "II")


class Reading(IntEnum):
    NOTHING = 0
    UNKNOWN = 1
    UNSIGNED = 2
    SIGNED = 3
    DIFFERENCE = 4
    SPAN = 5
    STRING = 6
    STRING_LENGTH = 7
    LENGTH = 8
    COUNT = 9
    TYPE = 10
    STRING_OR_TYPE = 11


class CountPlace(NamedTuple):
    offset: int = 0
    less: int = 0


COUNT_PLACE = record_layout(CountPlace, "II")


class Form(IntEnum):
    UNREADABLE = 0
    NULL = 1
    NUMBER = 2
    STRING = 3
    TYPE = 4


class Moment(IntFlag):
    ENTRY = 1
    EXIT = 2


class Operand(NamedTuple):
    moment: int = 0
    storage: int = 0
    read: int = 0
    size: int = 0
    second_size: int = 0
    offset: int = 0
    second_offset: int = 0
    steps: bytes = b""


OPERAND = record_layout(Operand, "BBBBBxxxII48s")


class Outcome(IntFlag):
    LESS = 1
    EQUAL = 2
    GREATER = 4


class Collation(IntEnum):
    BITS = 0
    SIGNED = 1
    TICKS = 2
    FLOAT = 3
    DECIMAL = 4
    TEXT = 5
    PREFIX = 6
    SEARCH = 7


class WideNumber(NamedTuple):
    low: int = 0
    high: int = 0


WIDE_NUMBER = record_layout(WideNumber, "Qq")


class Condition(NamedTuple):
    operand: bytes = b""
    literal: bytes = b""
    form: int = 0
    collation: int = 0
    accepts: int = 0


CONDITION = record_layout(Condition, "64s16sBBBxxxxx")


class Text(NamedTuple):
    words: bytes = b""


TEXT = record_layout(Text, "256s")


class Literal(NamedTuple):
    text: bytes = b""
    mask: bytes = b""
    places: bytes = b""
    at_scale: bytes = b""


LITERAL = record_layout(Literal, "256s256s4096s512s")


class ReadPlan(NamedTuple):
    state_at: int = 0
    reads_result: int = 0
    exit_conditions: int = 0
    box_at: int = 0
    task_id_at: int = 0
    task_flags_at: int = 0
    shown: bytes = b""
    conditions: bytes = b""


READ_PLAN = record_layout(ReadPlan, "IIIIII576s704s")


class ArgumentValue(NamedTuple):
    epoch: int = 0
    body: int = 0
    argument: int = 0
    form: int = 0
    number: int = 0
    high: int = 0
    text: bytes = b""


ARGUMENT_VALUE = record_layout(ArgumentValue, "IIIIQQ256s")


class ValueCount(NamedTuple):
    times: int = 0
    id: int = 0


VALUE_COUNT = record_layout(ValueCount, "QQ")


class GroupKey(NamedTuple):
    value_id: int = 0
    epoch: int = 0
    bucket: int = 0


GROUP_KEY = record_layout(GroupKey, "QII")


class FrameKey(NamedTuple):
    thread: int = 0
    sp: int = 0
    method: int = 0


FRAME_KEY = record_layout(FrameKey, "QQQ")


class Completion(IntEnum):
    UNSEEN = 0
    SUCCESS = 1
    FAILURE = 2


class RunningCall(NamedTuple):
    start_ns: int = 0
    stack: int = 0
    return_address: int = 0
    result_buffer: int = 0
    body: int = 0
    weight: int = 0
    pending: int = 0
    thread: int = 0
    completion: int = 0


RUNNING_CALL = record_layout(RunningCall, "QQQQIIIIIxxxx")


class TaskProgress(NamedTuple):
    start_ns: int = 0
    resumed_ns: int = 0
    suspended_ns: int = 0
    end_ns: int = 0
    doubt_ns: int = 0
    thread: int = 0
    completion: int = 0
    waited_ns: bytes = b""
    waits: bytes = b""


TASK_PROGRESS = record_layout(TaskProgress, "QQQQQII256s256s")


class SentCall(NamedTuple):
    start_ns: int = 0
    duration_ns: int = 0
    stack: int = 0
    body: int = 0
    thread: int = 0
    completion: int = 0


SENT_CALL = record_layout(SentCall, "QQQIIQ")


class CallValues(NamedTuple):
    holding: int = 0
    unknown: int = 0
    header: bytes = b""
    values: bytes = b""


CALL_VALUES = record_layout(CallValues, "II40s2592s")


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
