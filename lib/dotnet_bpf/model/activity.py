"""The names of the runtime's own work. Each is a frame above the run of native frames that it explains."""

from __future__ import annotations

import re
from enum import Enum


class Activity(Enum):
    """Besides these, a framework method that the runtime implements has its own name, such as `[Monitor.Enter]`."""

    GC = "[GC]"
    GC_WAIT = "[waiting for the GC]"
    SUSPENSION = "[stopping threads]"
    FINALIZER = "[finalizer]"
    ALLOCATION = "[allocation]"
    WRITE_BARRIER = "[write barrier]"
    JIT = "[JIT]"
    PREPARATION = "[preparing a method]"
    BINDING = "[binding a call]"
    OSR = "[on-stack replacement]"
    INSTRUMENTATION = "[PGO instrumentation]"
    TYPE_LOADING = "[type loading]"
    ASSEMBLY_LOADING = "[assembly loading]"
    GENERIC_LOOKUP = "[generic lookup]"
    STATICS = "[statics]"
    CAST = "[cast]"
    EXCEPTION = "[exception]"
    NATIVE_CALL = "[native call]"
    EVENTS = "[EventPipe]"


_NAMES = frozenset(each.value for each in Activity)


def is_activity(name: str) -> bool:
    """For files that do not tell a frame's kind."""
    return name in _NAMES or bool(re.fullmatch(r"\[[A-Z]\w*\.[A-Z]\w*\]", name))
