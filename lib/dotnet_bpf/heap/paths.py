"""Groups the paths of a tree of objects by the types along them, so that millions of paths become a readable few."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from dotnet_bpf.heap.graph import INDEX, Integers

MAX_LENGTH = 64
MAX_STEPS = 200_000  # distinct steps from a path to a type
_WIDE_LEVEL = 1024  # nodes; a narrower level is not worth an array operation
ELISION = "[...]"  # stands for the middle of a path that is too long, or that came after too many others


class _Path(NamedTuple):
    above: int  # the path that is one step shorter
    name: int
    length: int
    root: int  # the path's first step


class TypePaths:
    """A step that repeats an earlier one is folded back on it, so that a list or a tree of any depth is one path."""

    def __init__(self, names: list[str], steps: Integers, parents: Integers) -> None:
        """`steps` gives each node's name. Parents come before their children, and node 0 is in no path."""
        self._names = [*names, ELISION]
        self._elision = len(names)
        self._paths = [_Path(0, -1, 0, 0)]
        self._keys = [0]  # by path; adding a name gives the key of the step to that name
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

    def last_names(self) -> Integers:
        return np.array([path.name for path in self._paths])

    def _assign(self, steps: Integers, parents: Integers) -> Integers:
        paths, start = np.zeros(len(steps), INDEX), 1
        last_parent = np.maximum.accumulate(parents)
        while start < len(steps):
            end = int(np.searchsorted(last_parent, last_parent.dtype.type(start)))  # up to here, the parents are done
            if end - start >= _WIDE_LEVEL + len(self._paths) // 16:
                paths[start:end] = self._assign_level(steps[start:end], paths[parents[start:end]])
            else:
                end = min(start + _WIDE_LEVEL, len(steps))
                self._assign_in_turn(paths, start, steps[start:end], parents[start:end])
            start = end
        return paths

    def _assign_level(self, steps: Integers, before: Integers) -> Integers:
        width = len(self._names)
        keys, places = np.unique(np.array(self._keys)[before] + steps, return_inverse=True)
        return np.array([self._next.get(key) or self._step(*divmod(key, width)) for key in keys.tolist()])[places]

    def _assign_in_turn(self, of_node: Integers, start: int, steps: Integers, parents: Integers) -> None:
        known, keys, paths = self._next.get, self._keys, of_node.data
        for node, name, parent in zip(itertools.count(start), steps.tolist(), parents.tolist()):
            paths[node] = known(keys[paths[parent]] + name) or self._step(paths[parent], name)

    def _step(self, path: int, name: int) -> int:
        above, last, length, root = self._paths[path]
        if self._elision in (last, self._paths[above].name):
            return self._extend(path if last == self._elision else above, name)
        if last == name:
            found = path
        elif length >= MAX_LENGTH or (length > 1 and len(self._next) >= MAX_STEPS):
            return self._extend(self._extend(root, self._elision), name)
        else:
            found = self._ending_in(path, last, name) or self._extend(path, name)
        self._next[self._keys[path] + name] = found
        return found

    def _ending_in(self, path: int, last_but_one: int, last: int) -> int:
        """The start of `path` that ends in these two names, or 0."""
        paths = self._paths
        while path and not (paths[path].name == last and paths[paths[path].above].name == last_but_one):
            path = paths[path].above
        return path

    def _extend(self, path: int, name: int) -> int:
        longer = self._next.setdefault(self._keys[path] + name, len(self._paths))
        if longer == len(self._paths):
            _, last, length, root = self._paths[path]
            self._paths.append(_Path(path, name, length + 1, root or longer))
            # After an elision only the last step shows, so all such paths go on as the elision itself does.
            self._keys.append(self._keys[path] if last == self._elision else longer * len(self._names))
        return longer
