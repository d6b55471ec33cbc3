"""The language of --where: comparisons of a path with a literal, joined by && and ||."""

from __future__ import annotations

import contextlib
import re
from decimal import Decimal
from enum import Enum
from typing import NamedTuple, NoReturn

from dotnet_bpf.abi.probe import MAX_COMPARISONS, MAX_SEARCHES, Outcome
from dotnet_bpf.errors import UsageError

RESULT = "return"  # as the start of a path


class Word(NamedTuple):
    """A bare name: null, true, false or a member of an enum."""

    text: str


class Character(NamedTuple):
    code: int


class Duration(NamedTuple):
    """A number with a unit, such as 500ms."""

    ticks: int


class TextTest(Enum):
    STARTS_WITH = "startswith"
    CONTAINS = "contains"


Literal = int | Decimal | str | Word | Character | Duration


class Comparison(NamedTuple):
    path: str
    accepts: Outcome
    literal: Literal
    text: str  # as it was written
    follows_or: bool
    text_test: TextTest | None = None  # then EQUAL means that it holds


Filter = tuple[Comparison, ...]  # && binds more tightly than ||

_OPERATORS = {
    "==": Outcome.EQUAL,
    "!=": Outcome.LESS | Outcome.GREATER,
    "<": Outcome.LESS,
    "<=": Outcome.LESS | Outcome.EQUAL,
    ">": Outcome.GREATER,
    ">=": Outcome.GREATER | Outcome.EQUAL,
}
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_START, _TEST = r"\s*(?P<path>\w+(?:\.\w+)*)", r"(?P<test>(?i:startswith|contains))"
_COMPARISONS = [
    re.compile(pattern + r"\s*", re.DOTALL)
    for pattern in (
        rf"{_START}\s*(?P<operator>[=!<>]=|<|>)\s*(?P<literal>{_QUOTED}|[-+]?(?:[\d.]+[eE][-+])?[\w.]+)",
        rf"\s*(?P<negated>!?){_START}\.{_TEST}\(\s*(?P<literal>{_QUOTED})\s*\)",
        rf"{_START}\s+(?P<negated>!?){_TEST}\s*(?P<literal>{_QUOTED})",
    )
]
_NUMBER = re.compile(r"([-+]?\d{1,60}(?:\.\d{1,60})?(?:[eE][-+]?\d{1,3})?)(|us|ms|s|min|h)", re.ASCII)
_TICKS = {"us": 10, "ms": 10**4, "s": 10**7, "min": 60 * 10**7, "h": 3600 * 10**7}
_JOINT = re.compile(r"(?P<both>&&|and\b)|\|\||or\b")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "e": "\x1b", "\\": "\\", '"': '"', "'": "'"}


def parse_filter(text: str) -> Filter:
    comparisons = []
    position, follows_or = 0, False
    for _ in range(MAX_COMPARISONS):
        found = next(filter(None, (pattern.match(text, position) for pattern in _COMPARISONS)), None)
        if found is None:
            _refuse(text[position:], 'a comparison such as id == 42, order.Total > 9.5 or path.StartsWith("/cart")')
        comparisons.append(_comparison(found, follows_or))
        if found.end() == len(text):
            if sum(each.text_test is TextTest.CONTAINS for each in comparisons) > MAX_SEARCHES:
                raise UsageError(f"--where takes at most {MAX_SEARCHES} tests of what a string contains")
            return tuple(comparisons)
        joint = _JOINT.match(text, found.end())
        if joint is None:
            _refuse(text[found.end() :], "&& or ||")
        position, follows_or = joint.end(), not joint["both"]
    raise UsageError(f"--where takes at most {MAX_COMPARISONS} comparisons")


def is_about_result(path: str) -> bool:
    return path.partition(".")[0] == RESULT


def in_testing_order(where: Filter) -> Filter:
    """The kernel takes the searches first."""
    return tuple(sorted(where, key=lambda comparison: comparison.text_test is not TextTest.CONTAINS))


def holds(where: Filter, holding: int) -> bool:
    """Whether the filter keeps a call. `holding` has a bit for each comparison that holds, in the order of testing."""
    tested, so_far = in_testing_order(where), True
    for comparison in where:
        if comparison.follows_or and so_far:
            return True
        so_far = (so_far or comparison.follows_or) and bool(holding >> tested.index(comparison) & 1)
    return so_far


def _comparison(found: re.Match[str], follows_or: bool) -> Comparison:
    parts = found.groupdict()
    test = TextTest(parts["test"].lower()) if "test" in parts else None
    accepts = _OPERATORS[parts.get("operator") or ("!=" if parts["negated"] else "==")]
    return Comparison(parts["path"], accepts, _literal(parts["literal"]), found[0].strip(), follows_or, test)


def _literal(text: str) -> Literal:
    if text[0] in "\"'":
        value = _ESCAPE.sub(_unescape, text[1:-1])
        return Character(ord(value)) if text[0] == "'" and len(value) == 1 and ord(value) <= 0xFFFF else value
    if text[0] not in "+-" and not text[0].isdigit():
        return Word(text)
    with contextlib.suppress(ValueError):
        return int(text, 16 if "x" in text.lower() else 10)
    number = _NUMBER.fullmatch(text)
    if number is None:
        _refuse(text, "a number, a time such as 500ms, or a text in quotes")
    return Duration(round(Decimal(number[1]) * _TICKS[number[2]])) if number[2] else Decimal(number[1])


def _unescape(found: re.Match[str]) -> str:
    escape = found[1]
    if len(escape) > 1:
        return chr(int(escape[1:], 16))
    if escape not in _ESCAPED:
        _refuse(found[0], r"one of the escapes \n \r \t \0 \e \\ \" \' \uXXXX")
    return _ESCAPED[escape]


def _refuse(rest: str, expected: str) -> NoReturn:
    place = f"at {rest.strip()[:40]!r}" if rest.strip() else "at its end"
    raise UsageError(f"--where: expected {expected} {place}")
