"""Generated from bpf/abi/requests.h, which has the comments, by `make generate`."""

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.layout import record_layout

MAX_REQUEST_BUCKETS = 131072
MAX_PATH_LENGTH = 256
TRACE_ID_LENGTH = 32


class RequestLayout(NamedTuple):
    diagnostics_module: int = 0
    context_type: int = 0
    state_at: int = 0
    context_at: int = 0
    status_at: int = 0
    path_at: int = 0
    features_at: int = 0
    started_at: int = 0
    activity_feature_at: int = 0
    trace_id_at: int = 0
    module_at: int = 0


REQUEST_LAYOUT = record_layout(RequestLayout, "QQIIIIIIIIIxxxx")


class RequestSettings(NamedTuple):
    slower_than_ns: int = 0
    clock_offset_ns: int = 0


REQUEST_SETTINGS = record_layout(RequestSettings, "Qq")


class RequestCounter(IntEnum):
    UNREAD = 0
    UNLISTED = 1
    SLOW_LOST = 2


class RequestKey(NamedTuple):
    route: int = 0
    epoch: int = 0
    status: int = 0
    bucket: int = 0


REQUEST_KEY = record_layout(RequestKey, "QIHH")


class RequestSum(NamedTuple):
    times: int = 0
    total_ns: int = 0


REQUEST_SUM = record_layout(RequestSum, "QQ")


class SlowRequest(NamedTuple):
    end_ns: int = 0
    duration_ns: int = 0
    route: int = 0
    status: int = 0
    path_length: int = 0
    trace_id_length: int = 0
    path: bytes = b""
    trace_id: bytes = b""


SLOW_REQUEST = record_layout(SlowRequest, "QQQIIIxxxx512s64s")
