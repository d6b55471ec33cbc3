"""Groups the paths of a tree of objects by the types along them, so that millions of paths become a readable few."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from dotnet_bpf.heap.graph import Integers

MAX_LENGTH = 64
MAX_STEPS = 400_000  # distinct steps from a path to a type; PowerShell's heap has a twentieth of that
ELISION = "[...]"  # stands for the middle of a path that is too long, or that came after too many others


class _Path(NamedTuple):
    above: int  # the path that is one step shorter, or -1
    name: int
    length: int
    root: int  # the path's first step
    elided: bool


class TypePaths:
    """A step that repeats an earlier one is folded back on it, so that a list or a tree of any depth is one path."""

    def __init__(self, names: list[str], steps: Integers, parents: Integers) -> None:
        """`steps` gives each node's name. Parents come before their children, and node 0 is in no path."""
        self._names = [*names, ELISION]
        self._paths = [_Path(-1, -1, 0, 0, False)]
        self._next: dict[int, int] = {}  # by path * len(names) + name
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
        paths = array("i", [0])
        known, add, width = self._next.get, paths.append, len(self._names)
        for name, parent in zip(steps[1:].data, parents[1:].data, strict=True):
            add(known(paths[parent] * width + name) or self._step(paths[parent], name))
        return np.frombuffer(paths, np.intc)

    def _step(self, path: int, name: int) -> int:
        above, last, length, root, elided = self._paths[path]
        if last == name:
            return path
        if elided:
            return self._extend(above, name)
        if length >= MAX_LENGTH or (length > 1 and len(self._next) >= MAX_STEPS):
            return self._extend(self._extend(root, len(self._names) - 1), name)
        if earlier := self._ending_in(path, last, name):
            self._next[path * len(self._names) + name] = earlier
        return earlier or self._extend(path, name)

    def _ending_in(self, path: int, last_but_one: int, last: int) -> int:
        """The start of `path` that ends in these two names, or 0."""
        paths = self._paths
        while path and not (paths[path].name == last and paths[paths[path].above].name == last_but_one):
            path = paths[path].above
        return path

    def _extend(self, path: int, name: int) -> int:
        longer = self._next.setdefault(path * len(self._names) + name, len(self._paths))
        if longer == len(self._paths):
            _, last, length, root, _ = self._paths[path]
            self._paths.append(_Path(path, name, length + 1, root or longer, last == len(self._names) - 1))
        return longer
