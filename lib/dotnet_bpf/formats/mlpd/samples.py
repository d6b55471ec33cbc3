"""The samples in a log of Mono's profiler, as a profile."""

from __future__ import annotations

import bisect
import functools
from collections import Counter
from io import BufferedIOBase

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.method_name import parse_name
from dotnet_bpf.formats.mlpd.container import Log
from dotnet_bpf.formats.mlpd.events import Code, events
from dotnet_bpf.model import (
    TRUNCATED_FRAME,
    UNKNOWN_FRAME,
    Diagnostic,
    Frame,
    FrameKind,
    Profile,
    Recording,
    Stack,
    Tier,
    Unit,
    WarningCode,
)

MONO_MAX_FRAMES = 32
# The log's names for native code are guesses from exported symbols, and often wrong.
NATIVE_FRAME = Frame("[native]", FrameKind.UNKNOWN)


def read_samples(file: BufferedIOBase) -> Profile:
    log = Log(file)
    samples: Counter[tuple[int, tuple[int, ...]]] = Counter()  # by address and methods
    names: dict[int, str] = {}
    code: list[tuple[int, int]] = []
    last_ns = log.header.monotonic_start_ns
    for buffer in log.buffers():
        for kind, time_ns, fields in events(buffer):
            if kind == Code.SAMPLE:
                _, addresses, methods = fields
                samples[addresses[0][0] if addresses else 0, tuple(method for (method,) in methods)] += 1
                last_ns = max(last_ns, time_ns)
            elif kind == Code.METHOD:
                method, address, size, name = fields
                names[method] = name
                code.append((address, address + size))
    if not samples:
        raise FormatError("the Mono log holds no samples. Start Mono with --profile=log:sample")
    start_ns = log.header.unix_time(log.header.monotonic_start_ns)
    recording = Recording("sample", Unit.SAMPLES, "Mono", log.header.pid, start_ns)
    recording.duration_ns = log.header.unix_time(last_ns) - start_ns
    without_stack = sum(count for (_, methods), count in samples.items() if not methods)
    recording.diagnostics = [Diagnostic(WarningCode.INCOMPLETE_INPUT, gap) for gap in _gaps(log, without_stack)]
    return Profile(recording, _named(samples, names, sorted(code)))


def _gaps(log: Log, without_stack: int) -> list[str]:
    found = ["Mono samples waiting threads too, so these are not shares of the CPU."]
    if without_stack:
        found.append(f"{without_stack:,} samples with no managed frame, as of the idle finalizer thread, are left out.")
    if log.cut_short:
        found.append("The log is cut short, so its last samples are missing.")
    return found


def _named(
    samples: Counter[tuple[int, tuple[int, ...]]], names: dict[int, str], code: list[tuple[int, int]]
) -> dict[Stack, int]:
    @functools.cache
    def frame(identity: int) -> Frame:
        if identity not in names:
            return UNKNOWN_FRAME
        method, tier = parse_name(names[identity])
        kind = FrameKind.STUB if tier is Tier.STUB else FrameKind.JIT
        return Frame(method.qualified_name, kind)

    stacks: Counter[Stack] = Counter()
    for (address, methods), count in samples.items():
        if methods:
            place = bisect.bisect_right(code, address, key=lambda span: span[0])
            leaf = [] if place and address < code[place - 1][1] else [NATIVE_FRAME]
            root = [TRUNCATED_FRAME] if len(methods) >= MONO_MAX_FRAMES else []
            stacks[(*leaf, *map(frame, methods), *root)] += count
    return stacks
