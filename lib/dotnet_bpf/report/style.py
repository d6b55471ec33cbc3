"""The choices that writers share."""

from typing import NamedTuple


class Trigger(NamedTuple):
    """The stretch of a timeline that a page opens at, and marks."""

    label: str
    event: str
    start_ms: int
    end_ms: int


class Style(NamedTuple):
    annotate: bool = False  # put each frame's kind after its name
    plumbing: bool = False  # keep async and thread-pool frames, and the compiler's names
    top: int = 15  # rows in each table
    width: int | None = None  # columns of the terminal, if there is one
    height: int | None = 38  # rows of a profile's table; with the lines that open and close a run, that makes 40
    trigger: Trigger | None = None
