"""What an analysis hands to a report. The field names are those of the JSON output."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TypeRow:
    name: str
    count: int
    bytes: int
    retained: int
    root_path: tuple[str, ...]  # the root's name, then the types that lead to this one


@dataclass(frozen=True)
class Holder:
    """The objects of one type that have the same shortest path."""

    root_path: tuple[str, ...]
    count: int
    bytes: int


@dataclass(frozen=True)
class Change:
    """A type in the later of two snapshots, and how it differs from the earlier."""

    name: str
    count: int
    bytes: int
    count_change: int
    bytes_change: int
    root_path: tuple[str, ...]  # the path that gained the most bytes; empty if none gained
