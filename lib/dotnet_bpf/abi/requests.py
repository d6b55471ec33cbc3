"""Generated from bpf/abi/requests.h, which has the comments, by `make generate`."""

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_REQUEST_BUCKETS = 131072
MAX_PATH_LENGTH = 256
MAX_TEXT_LENGTH = 2048
TRACE_ID_LENGTH = 32
MAX_BATCH_TEXTS = 8
MAX_SOCKETS = 16384
MAX_PATH_STEPS = 6
MAX_RECIPES = 32
PROVIDER_NAME_BYTES = 48


class FieldStep(NamedTuple):
    owner: int = 0
    offset: int = 0


FIELD_STEP = record_layout(FieldStep, "QQ")


class FieldPath(NamedTuple):
    length: int = 0
    steps: bytes = b""


FIELD_PATH = record_layout(FieldPath, "Q96s")


class PathId(IntEnum):
    ITEMS = 0
    CONTENT_TYPE = 1
    GRPC_TRAILER = 2
    OTHER_HEADERS = 3
    UNSENT_BYTES = 4
    BOX_LOCALS = 5
    TASK_LOCALS = 6
    OF_RECIPES = 7


class RecipePart(IntEnum):
    TEXT = 0
    BATCH = 1
    BATCH_TEXT = 2
    VERB = 3
    SUBJECT = 4
    RESPONSE = 5
    DETAIL = 6
    WAIT = 7
    COUNT = 8


class RequestLayout(NamedTuple):
    context_type: int = 0
    activity_type: int = 0
    state_at: int = 0
    context_at: int = 0
    status_at: int = 0
    path_at: int = 0
    own_port_at: int = 0
    peer_port_at: int = 0
    upgraded_at: int = 0
    aborted_at: int = 0
    started_at: int = 0
    activity_feature_at: int = 0
    trace_id_at: int = 0
    span_id_at: int = 0
    parent_at: int = 0
    operation_at: int = 0
    duration_at: int = 0


REQUEST_LAYOUT = record_layout(RequestLayout, "QQIIIIIIIIIIIIIIIxxxx")


class RequestSettings(NamedTuple):
    slower_than_ns: int = 0
    clock_offset_ns: int = 0
    frames_to_kestrel: int = 0
    event_provider_at: int = 0
    event_id_at: int = 0
    provider_name_at: int = 0
    sends_unrouted: int = 0
    pid: int = 0


REQUEST_SETTINGS = record_layout(RequestSettings, "QqIIIIII")


class RequestSwitch(IntEnum):
    WEIGHT = 0
    CALLS = 1
    TLS = 2
    RESTING = 3
    COUNT = 4


class RequestCounter(IntEnum):
    UNREAD = 0
    UNLISTED = 1
    RECORDS_LOST = 2
    CALLS_LOST = 3
    HOSTING_HITS = 4
    CALL_HITS = 5
    COUNTERS = 6


class RequestKey(NamedTuple):
    route: int = 0
    epoch: int = 0
    status: int = 0
    bucket: int = 0
    grpc_status: int = 0
    is_stream: int = 0


REQUEST_KEY = record_layout(RequestKey, "QIHHII")


class RequestSum(NamedTuple):
    times: int = 0
    total_ns: int = 0


REQUEST_SUM = record_layout(RequestSum, "QQ")


class EventKey(NamedTuple):
    provider: bytes = b""
    id: int = 0


EVENT_KEY = record_layout(EventKey, "48sQ")


class RecordKind(IntEnum):
    REQUEST = 0
    UNROUTED = 1
    CONNECT = 2
    SEND = 3
    CLOSE = 4
    UNFOLLOWED = 5
    TEXT = 6
    STATEMENT = 7
    HTTP_START = 8
    HTTP_STOP = 9
    HTTP_FAILURE = 10


class EndedRequest(NamedTuple):
    kind: int = 0
    peer_port: int = 0
    started_ns: int = 0
    time_ns: int = 0
    duration_ns: int = 0
    span: int = 0
    weight: int = 0
    route: int = 0
    status: int = 0
    grpc_status: int = 0
    is_stream: int = 0
    path_length: int = 0
    trace_id_length: int = 0
    unused: int = 0


ENDED_REQUEST = record_layout(EndedRequest, "IIQQQQQQIIIIII")


class RequestTexts(NamedTuple):
    trace_id: bytes = b""
    path: bytes = b""


REQUEST_TEXTS = record_layout(RequestTexts, "64s512s")


class Exchange(NamedTuple):
    start_ns: int = 0
    sent_ns: int = 0
    received_ns: int = 0
    before_lull_ns: int = 0
    status: int = 0
    is_connect: int = 0
    awaits_status: int = 0
    is_ignored: int = 0
    opening_sends: int = 0


EXCHANGE = record_layout(Exchange, "QQQQHBBHH")


class CallRecord(NamedTuple):
    kind: int = 0
    thread: int = 0
    time_ns: int = 0
    socket: int = 0
    earlier_start_ns: int = 0
    earlier_received_ns: int = 0
    earlier_before_lull_ns: int = 0
    stack: int = 0
    route: int = 0
    request_started_ns: int = 0
    span: int = 0
    subject: int = 0
    wait: int = 0
    wait_detail: int = 0
    peer: bytes = b""
    verb: bytes = b""
    request_port: int = 0
    descriptor: int = 0
    text_length: int = 0
    batch_size: int = 0
    detail: int = 0
    status: int = 0
    peer_port: int = 0
    is_ipv6: int = 0
    has_response: int = 0
    recipe: int = 0
    wait_recipe: int = 0


CALL_RECORD = record_layout(CallRecord, "IIQQQQQQQQQQQQ16s16sIIIIIHHBBBBxxxx")
