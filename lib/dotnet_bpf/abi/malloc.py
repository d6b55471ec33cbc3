"""Generated from bpf/abi/malloc.h, which has the comments, by `make generate`."""

from enum import IntEnum


class AllocatorSite(IntEnum):
    FREE = 1
    RETURN = 2
    TAIL_CALL = 3
    REALLOC = 4
    MALLOC = 5
    CALLOC = 6
    MEMALIGN = 7
    POSIX_MEMALIGN = 8


class Setting(IntEnum):
    WEIGHT = 0
    ATTACHMENT = 1
    TAG = 2


class MallocCounter(IntEnum):
    HITS = 0
    DROPPED = 1
