"""Sharing out the kernel's one array of unwind rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

TableKey = str


class RowAllocator:
    """Where each table lies. A table that no process uses is free, but stays until its room is needed.

    So the next of many brief processes finds its runtime's table in place.
    """

    def __init__(self, capacity: int, on_evicted: Callable[[TableKey], None]) -> None:
        self._capacity = capacity
        self._on_evicted = on_evicted
        self._users: Counter[TableKey] = Counter()
        self._placed: dict[TableKey, range] = {}  # the one that was released longest ago comes first

    def get(self, key: TableKey) -> range | None:
        return self._placed.get(key)

    def acquire(self, keys: Iterable[TableKey]) -> None:
        self._users.update(keys)

    def release(self, keys: Iterable[TableKey]) -> None:
        for key in keys:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                if (rows := self._placed.pop(key, None)) is not None:
                    if rows:
                        self._placed[key] = rows
                    else:  # no need of room would ever evict it
                        self._on_evicted(key)

    def place(self, key: TableKey, count: int) -> range:
        """The rows for a new table. They are none if the tables in use leave no room."""
        unused = (other for other in list(self._placed) if other not in self._users)
        while (first := self._find_gap(count)) is None and (victim := next(unused, None)) is not None:
            del self._placed[victim]
            self._on_evicted(victim)
        self._placed[key] = range(0) if first is None else range(first, first + count)
        return self._placed[key]

    def _find_gap(self, count: int) -> int | None:
        end = 0
        for rows in sorted(filter(None, self._placed.values()), key=lambda rows: rows.start):
            if rows.start - end >= count:
                return end
            end = rows.stop
        return end if self._capacity - end >= count else None
