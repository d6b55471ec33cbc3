"""Reading folded stacks, ours or another tool's."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Iterator

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.text import decode_text
from dotnet_bpf.model import Diagnostic, Profile, Recording, Stack, Unit, WarningCode
from dotnet_bpf.report.labels import parse_label
from dotnet_bpf.report.text import shorten
from dotnet_bpf.report.weights import UNITS, rounded

MAX_LINE_CHARACTERS = 4 << 20
MAX_CHARACTERS = 2 << 30
MAX_LINES = 5_000_000
MAX_NAMES = 1_000_000
MAX_FRAMES = 64_000_000  # in all distinct stacks together

_WEIGHT = re.compile(r"([0-9]{1,19}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


def is_text(head: bytes) -> bool:
    return not re.search(r"[\x00-\x08\x0e-\x19]", decode_text(head).text)


def read(stream: io.BufferedReader, unit: str | None) -> Profile:
    """The format does not say what its weights count, so the caller may, with a key of `UNITS`."""
    frame = functools.cache(parse_label)
    weights: dict[Stack, float] = {}
    frames, numbers = 0, _Numbers()
    for number, line in _lines(stream):
        if _is_comment(line):
            continue
        text, spelling = _split(line, number)
        if weight := numbers.parse(spelling, number):
            stack, known = tuple(map(frame, reversed(text.split(";")))), len(weights)
            weights[stack] = weights.get(stack, 0) + weight
            frames += len(stack) * (len(weights) - known)
        if frames > MAX_FRAMES or frame.cache_info().currsize > MAX_NAMES:
            raise FormatError(f"it has more than {MAX_FRAMES:,} frames or {MAX_NAMES:,} names. Split it.")
    if unit not in ("milliseconds", "seconds"):
        numbers.refuse_ambiguous()
    our_unit, scale = UNITS[unit or Unit.SAMPLES.value]
    recording = Recording("", our_unit)
    if not weights:
        message = "The file holds no stacks: the process was idle, or the recording failed."
        recording.diagnostics.append(Diagnostic(WarningCode.INCOMPLETE_INPUT, message))
    elif not unit:
        message = "Folded text does not say what it counts. Samples are assumed; --unit gives another."
        recording.diagnostics.append(Diagnostic(WarningCode.UNIT_ASSUMED, message))
    if numbers.has_fractions and scale == 1:
        message = (
            f"Its weights have fractions, and were rounded to whole {our_unit.value} in a way that keeps the total"
        )
        hint = "" if unit else "If they are times, give --unit milliseconds or --unit seconds."
        recording.diagnostics.append(Diagnostic(WarningCode.ROUNDED, f"{message}.", hint))
    return Profile(recording, rounded(weights, scale))


class _Numbers:
    """A parser of one file's weights. 1.234 may be a thousand and more, unless another weight shows what a point is."""

    def __init__(self) -> None:
        self.has_fractions = False
        self._has_decimal_point = False
        self._first_ambiguous = ""

    def parse(self, spelling: str, line: int) -> float:
        if spelling.isdecimal():
            return int(spelling)
        if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", spelling):
            self._first_ambiguous = self._first_ambiguous or f"line {line} ends in '{spelling}'"
        else:
            self._has_decimal_point = True
        value = float(spelling)
        self.has_fractions |= not value.is_integer()
        return int(value) if value.is_integer() else value

    def refuse_ambiguous(self) -> None:
        if self._first_ambiguous and not self._has_decimal_point:
            raise FormatError(
                f"{self._first_ambiguous}, which may be a fraction or thousands. For times, give --unit milliseconds "
                "or --unit seconds. Otherwise write the weights as whole numbers."
            )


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


def _split(line: str, number: int) -> tuple[str, str]:
    *before, weight = line.rsplit(None, 1)
    if not before or not _WEIGHT.fullmatch(weight):
        raise FormatError(
            f"line {number} ends in '{shorten(weight, 40)}', not in a space and a number. "
            "A folded stack reads `root;...;leaf 123`."
        )
    last_word = before[0].rsplit(None, 1)[-1]
    if re.fullmatch(r"[0-9]+", last_word) or ("." in weight and _WEIGHT.fullmatch(last_word)):
        raise FormatError(
            f"line {number} ends in two numbers, as in a differential file. Give each profile to --diff, "
            "or if the first number belongs to the name or the weight, remove the space."
        )
    return before[0], weight
