"""Groups the paths of a tree of objects by their types and fields, so that millions become a readable few."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from dotnet_bpf.heap.graph import INDEX, Integers, numbered
from dotnet_bpf.heap.snapshot import Fields

MAX_LENGTH = 64
MAX_STEPS = 200_000  # distinct steps from a path through a field to a type
_WIDE_LEVEL = 1024  # nodes; a narrower level is not worth an array operation
_MOST_AT_ONCE = 1 << 19
ELISION = "[...]"  # stands for the middle of a path that is too long, or that came after too many others


class _Path(NamedTuple):
    above: int  # the path that is one step shorter
    name: int
    length: int
    root: int  # the path's first step
    field: int = 0  # in which the step before holds this one


class TypePaths:
    """A step that repeats an earlier one is folded back on it, so that a list or a tree of any depth is one path."""

    def __init__(self, names: list[str], steps: Integers, parents: Integers, fields: Fields | None = None) -> None:
        """`steps` gives each node's name, and `fields` the field of its parent that holds it.

        Parents come before their children, and node 0 is in no path.
        """
        self._names = [*names, ELISION]
        self._field_names = fields.names if fields else []
        self._width = len(self._names) * max(len(self._field_names), 1)
        if fields:  # a step is then a field and a name in one number
            numbers: Integers = fields.of_reference.astype(INDEX if self._width < 1 << 31 else np.int64)
            steps = steps + numbers * len(self._names)
        self._elision = len(names)
        self._paths = [_Path(0, -1, 0, 0)]
        self._keys = [0]  # by path; adding a step gives the key of that step from it
        self._next: dict[int, int] = {}
        self.of_node = self._assign(steps, parents)

    def __len__(self) -> int:
        return len(self._paths)

    def spell(self, path: int) -> tuple[str, ...]:
        """Its names, from the root down."""
        names = []
        while path:
            path, name, *_ = self._paths[path]
            names.append(self._names[name])
        return tuple(reversed(names))

    def fields(self, path: int) -> tuple[str, ...]:
        """For each of its names but the last, the field that holds the next. It is empty if none is known at all."""
        names = []
        while self._field_names and self._paths[path].above:
            names.append(self._field_names[self._paths[path].field])
            path = self._paths[path].above
        return tuple(reversed(names))

    def without_fields(self) -> Integers:
        """By path, a number that it shares with those that differ from it only in their fields."""
        numbers: dict[tuple[int, int], int] = {}
        found = [0]
        for path in self._paths[1:]:
            found.append(numbers.setdefault((found[path.above], path.name), len(numbers) + 1))
        return np.array(found)

    def last_names(self) -> Integers:
        return np.array([path.name for path in self._paths])

    def _assign(self, steps: Integers, parents: Integers) -> Integers:
        paths, start = np.zeros(len(steps), INDEX), 1
        last_parent = np.maximum.accumulate(parents)
        while start < len(steps):
            end = int(np.searchsorted(last_parent, last_parent.dtype.type(start)))  # up to here, the parents are done
            if end - start >= _WIDE_LEVEL + len(self._paths) // 16:
                end = min(end, start + _MOST_AT_ONCE)
                paths[start:end] = self._assign_level(steps[start:end], paths[parents[start:end]])
            else:
                end = min(start + _WIDE_LEVEL, len(steps))
                self._assign_in_turn(paths, start, steps[start:end], parents[start:end])
            start = end
        return paths

    def _assign_level(self, steps: Integers, before: Integers) -> Integers:
        width = self._width
        keys, places = numbered(np.array(self._keys)[before] + steps)
        return np.array([self._next.get(key) or self._step(*divmod(key, width)) for key in keys.tolist()])[places]

    def _assign_in_turn(self, of_node: Integers, start: int, steps: Integers, parents: Integers) -> None:
        # A list is quicker than an array. It starts with the paths of the parents that come before these nodes.
        is_earlier = parents < start
        known, keys, paths = self._next.get, self._keys, of_node[parents[is_earlier]].tolist()
        earlier = len(paths)
        places = np.where(is_earlier, np.cumsum(is_earlier) - 1, parents + (earlier - start))
        for name, place in zip(steps.tolist(), places.tolist(), strict=True):
            paths.append(known(keys[paths[place]] + name) or self._step(paths[place], name))
        of_node[start : start + len(steps)] = np.frombuffer(array("I", paths), np.intc)[earlier:]

    def _step(self, path: int, step: int) -> int:
        field, name = divmod(step, len(self._names))
        above, last, length, root, _ = self._paths[path]
        if self._elision in (last, self._paths[above].name):
            found = self._extend(path if last == self._elision else above, name)
        elif last == name:
            found = path
        elif length >= MAX_LENGTH or (length > 1 and len(self._next) >= MAX_STEPS):
            return self._extend(self._extend(root, self._elision), name)
        else:
            repeated = self._ending_in(path, last, name)
            found = self._extend(self._paths[repeated].above if repeated else path, name, field)
        self._next[self._keys[path] + step] = found
        return found

    def _ending_in(self, path: int, last_but_one: int, last: int) -> int:
        """The start of `path` that ends in these two names, or 0."""
        paths = self._paths
        while path and not (paths[path].name == last and paths[paths[path].above].name == last_but_one):
            path = paths[path].above
        return path

    def _extend(self, path: int, name: int, field: int = 0) -> int:
        longer = self._next.setdefault(self._keys[path] + field * len(self._names) + name, len(self._paths))
        if longer == len(self._paths):
            _, last, length, root, _ = self._paths[path]
            self._paths.append(_Path(path, name, length + 1, root or longer, field))
            # After an elision only the last step shows, so all such paths go on as the elision itself does.
            self._keys.append(self._keys[path] if last == self._elision else longer * self._width)
        return longer
