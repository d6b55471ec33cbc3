"""The language of --where: comparisons of an argument with a literal, joined by && and ||."""

from __future__ import annotations

import re
from typing import NamedTuple, NoReturn

from dotnet_bpf.abi.probe import MAX_COMPARISONS, Outcome
from dotnet_bpf.errors import UsageError


class Word(NamedTuple):
    """A bare name: null, true, false or a member of an enum."""

    text: str


class Character(NamedTuple):
    code: int


Literal = int | str | Word | Character


class Comparison(NamedTuple):
    argument: str  # a name or a position
    accepts: Outcome
    literal: Literal
    text: str  # as it was written
    follows_or: bool


Filter = tuple[Comparison, ...]  # && binds more tightly than ||

_OPERATORS = {
    "==": Outcome.EQUAL,
    "!=": Outcome.LESS | Outcome.GREATER,
    "<": Outcome.LESS,
    "<=": Outcome.LESS | Outcome.EQUAL,
    ">": Outcome.GREATER,
    ">=": Outcome.GREATER | Outcome.EQUAL,
}
_COMPARISON = re.compile(
    r"""\s*(?P<argument>\w+)\s*(?P<operator>[=!<>]=|<|>)\s*
    (?P<literal>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[-+]?[\w.]+)\s*""",
    re.VERBOSE | re.DOTALL,
)
_JOINT = re.compile(r"(?P<both>&&|and\b)|\|\||or\b")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "e": "\x1b", "\\": "\\", '"': '"', "'": "'"}


def parse_filter(text: str) -> Filter:
    comparisons = []
    position, follows_or = 0, False
    for _ in range(MAX_COMPARISONS):
        found = _COMPARISON.match(text, position)
        if found is None:
            _refuse(text[position:], 'a comparison such as id == 42, n > 100 or path == "/cart"')
        accepts, literal = _OPERATORS[found["operator"]], _literal(found["literal"])
        comparisons.append(Comparison(found["argument"], accepts, literal, found[0].strip(), follows_or))
        if found.end() == len(text):
            return tuple(comparisons)
        joint = _JOINT.match(text, found.end())
        if joint is None:
            _refuse(text[found.end() :], "&& or ||")
        position, follows_or = joint.end(), not joint["both"]
    raise UsageError(f"--where takes at most {MAX_COMPARISONS} comparisons")


def _literal(text: str) -> Literal:
    if text[0] in "\"'":
        value = _ESCAPE.sub(_unescape, text[1:-1])
        return Character(ord(value)) if text[0] == "'" and len(value) == 1 and ord(value) <= 0xFFFF else value
    if text[0] not in "+-" and not text[0].isdigit():
        return Word(text)
    try:
        return int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        _refuse(text, "a whole number")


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
