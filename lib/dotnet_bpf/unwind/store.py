"""The stacks that the kernel has announced, by their ids."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from dotnet_bpf.abi.layout import U8, U64
from dotnet_bpf.abi.unwind import STACK_HEADER, StackHeader
from dotnet_bpf.kernel.bpf.program import MapSet
from dotnet_bpf.model import Ending, RawStack

_ENDINGS = tuple(Ending)


class StackStore:
    """The stacks by id, for any thread. `on_stack` gets each new one with its record, and gives the one to keep."""

    def __init__(self, maps: MapSet, on_stack: Callable[[RawStack, StackHeader, list[int]], RawStack]) -> None:
        self._known = maps.map("known_stacks", U64, U8)
        self._ring = maps.ring("new_stacks")
        self._on_stack = on_stack
        self._lock = threading.Lock()
        self._stacks: dict[int, RawStack] = {}
        self._older: dict[int, RawStack] = {}
        self._addresses: dict[int, int] = {}  # stacks share most of theirs, and each int is an object

    def fileno(self) -> int:
        return self._ring.fileno()

    @property
    def announced(self) -> int:
        """How many take up room in the kernel."""
        return len(self._stacks)

    def catch_up(self) -> None:
        """Reads every stack that was announced before now."""
        with self._lock:
            for record in self._ring.read():
                header, words = STACK_HEADER.unpack(record), memoryview(record)[STACK_HEADER.size :].cast("Q").tolist()
                kernel_depth, depth = header.kernel_depth, header.kernel_depth + header.user_depth
                frames = tuple(map(self._addresses.setdefault, words[:depth], words))
                user, kernel, ending = frames[kernel_depth:], frames[:kernel_depth], _ENDINGS[header.ending]
                stack = RawStack(header.pid, user, kernel, ending, header.time_ns)
                self._stacks[header.id] = self._on_stack(stack, header, words[depth:])

    def get(self, stack_id: int, pid: int) -> RawStack:
        """A lost stack if the map or the ring had no room for it."""
        return self._stacks.get(stack_id) or self._older.get(stack_id) or RawStack(pid, ending=Ending.LOST)

    def forget(self, in_use: Iterable[int] = ()) -> None:
        """Makes room for new stacks. An id stays valid until the next call, and after that while it is `in_use`."""
        with self._lock:
            announced = self._stacks
            self._older = {stack_id: self._older[stack_id] for stack_id in self._older.keys() & in_use} | announced
            self._stacks, self._addresses = {}, {}
        self._known.delete_all(announced)

    def clear(self) -> None:
        """After the last report, whose writer can use the memory."""
        with self._lock:
            self._stacks, self._older, self._addresses = {}, {}, {}
