"""Reading folded stacks, ours or another tool's."""

from __future__ import annotations

import functools
import io
import re
from collections import Counter
from collections.abc import Iterator

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.text import decode_text
from dotnet_bpf.model import Diagnostic, Profile, Recording, Stack, Unit, WarningCode
from dotnet_bpf.report.labels import parse_label
from dotnet_bpf.report.text import shorten

MAX_LINE_CHARACTERS = 4 << 20
MAX_CHARACTERS = 2 << 30
MAX_LINES = 5_000_000
MAX_NAMES = 1_000_000
MAX_FRAMES = 64_000_000  # in all distinct stacks together
MAX_TOTAL = (1 << 63) - 1  # pprof's largest number


def is_text(head: bytes) -> bool:
    return not re.search(r"[\x00-\x08\x0e-\x19]", decode_text(head).text)


def read(stream: io.BufferedReader, unit: Unit | None) -> Profile:
    """The format does not say what its weights count, so the caller may."""
    frame = functools.cache(parse_label)
    stacks: Counter[Stack] = Counter()
    frames = 0
    for number, line in _lines(stream):
        if _is_comment(line):
            continue
        text, weight = _split(line, number)
        if weight:
            stack, known = tuple(map(frame, reversed(text.split(";")))), len(stacks)
            stacks[stack] += weight
            frames += len(stack) * (len(stacks) - known)
        if frames > MAX_FRAMES or frame.cache_info().currsize > MAX_NAMES:
            raise FormatError(f"it has more than {MAX_FRAMES:,} frames or {MAX_NAMES:,} names. Split it.")
    if sum(stacks.values()) > MAX_TOTAL:
        raise FormatError(f"its weights add up to more than {MAX_TOTAL:,}. Use a larger unit.")
    recording = Recording("", unit or Unit.SAMPLES)
    if not stacks:
        message = "The file holds no stacks: the process was idle, or the recording failed."
        recording.diagnostics.append(Diagnostic(WarningCode.INCOMPLETE_INPUT, message))
    elif not unit:
        message = "Folded text does not say what it counts. Samples are assumed; --unit gives another."
        recording.diagnostics.append(Diagnostic(WarningCode.UNIT_ASSUMED, message))
    return Profile(recording, stacks)


def _lines(stream: io.BufferedReader) -> Iterator[tuple[int, str]]:
    size = 0
    with io.TextIOWrapper(stream, decode_text(stream.peek()).encoding, errors="backslashreplace") as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            size += len(line)
            if len(line) > MAX_LINE_CHARACTERS:
                raise FormatError(
                    f"line {number} is longer than {MAX_LINE_CHARACTERS:,} characters, so it is no stack."
                )
            if number > MAX_LINES or size > MAX_CHARACTERS:
                raise FormatError(f"it has more than {MAX_LINES:,} lines or {MAX_CHARACTERS >> 30} GiB. Split it.")
            if line := line.lstrip("\ufeff").rstrip("\x1a").strip():  # joined files have a mark at each seam
                yield number, line


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not (";" in line and line[-1].isdigit())


def _split(line: str, number: int) -> tuple[str, int]:
    *before, weight = line.rsplit(None, 1)
    if not before or not (whole := re.fullmatch(r"([0-9]{1,19})(\.0{1,2})?", weight)):  # 1.000 may be a thousand
        raise FormatError(
            f"line {number} ends in '{shorten(weight, 40)}', not in a space and a whole number. "
            "A folded stack reads `root;...;leaf 123`."
        )
    if re.fullmatch(r"[0-9]+", before[0].rsplit(None, 1)[-1]):
        raise FormatError(
            f"line {number} ends in two numbers, as in a differential file. Give each profile to --diff, "
            "or if the first number belongs to the name or the weight, remove the space."
        )
    return before[0], int(whole[1])
