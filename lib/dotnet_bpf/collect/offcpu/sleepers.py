"""Walking the stacks of threads while they sleep. bpf/programs/offcpu/sleepers.h is the other half."""

from __future__ import annotations

import ctypes
import mmap
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from dotnet_bpf.abi import offcpu as abi
from dotnet_bpf.abi.continuations import MAX_ROUTE_LENGTH
from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.abi.unwind import LOST_STACK, CountKey
from dotnet_bpf.kernel.bpf.on_demand import call, iterate_tasks
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.model import Ending, Labels, RawStack
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import Stop, blocked_at, innermost_id, thread_name
from dotnet_bpf.unwind.target_filter import in_pid_namespace
from dotnet_bpf.unwind.unwinder import Unwinder

_COPY_BYTES = mmap.PAGESIZE + 2 * MAX_ROUTE_LENGTH  # the walker's longest read may start on a page's last byte


class OpenWait(NamedTuple):
    """A wait that is under way."""

    task: int
    key: CountKey
    began_ns: int


class Blocked(NamedTuple):
    """Where a thread waits, and which it is."""

    stack: RawStack
    labels: Labels


class Sleepers:
    """The waits whose stacks user space walks. The kernel counts each under a tag of its own, which `stacks` explains.

    Its methods raise OSError or Error where the kernel cannot do this.
    """

    def __init__(self, unwinder: Unwinder, program: Program) -> None:
        self._unwinder = unwinder
        self._program = program
        self._next_tag = self._marked_tag = int(abi.WaitTag.FIRST_SLEEPER)
        self._page_map = program.map("copied_pages", U64, U64)
        self._result = program.map("sleeper_walk", U32, abi.SLEEPER_WALK)
        self._pages: dict[int, ctypes.Array[ctypes.c_char]] = {}
        self.stacks: dict[int, Blocked] = {}

    def adopt(self, process: Process, *, wait_for_tables: bool) -> None:
        """Begins the waits of the threads that sleep already. Call it once the process's switches are traced."""
        try:
            claimed = list(self._claim(process))
            stacks = [self._walk(process, task) for _, _, task in claimed]
            if wait_for_tables and any(stack.ending is Ending.BROKEN for stack in stacks):
                self._unwinder.wait_ready()  # for the libraries that these walks came upon
            for (tag, tid, task), stack in zip(claimed, stacks, strict=True):
                whole = self._walk(process, task) if wait_for_tables and stack.ending is Ending.BROKEN else stack
                kernel = tuple(U64.unpack_all(task.kernel_frames[: max(task.kernel_bytes, 0)]))
                self.stacks[tag] = Blocked(whole._replace(kernel=kernel), self._labels(process.pid, tid))
        finally:
            self._drop_pages()

    def walk_again(self, process: Process, broken: Mapping[OpenWait, Blocked]) -> None:
        retag = self._program.function("retag_wait")
        tasks = {task.task: task for alike in self._tasks(process.pid).values() for task in alike}
        try:
            for wait, (stack, labels) in broken.items():
                if wait.task in tasks and (whole := self._walk(process, tasks[wait.task])).user:
                    tag = self._new_tag()
                    self.stacks[tag] = Blocked(whole._replace(kernel=stack.kernel), labels)
                    call(retag, wait.task, wait.began_ns, tag)
        finally:
            self._drop_pages()

    def walk(self, process: Process, stops: Mapping[int, Stop]) -> dict[int, RawStack]:
        """The stacks of those threads that are still where they had stopped. It needs no hook."""
        tasks = self._tasks(process.pid)
        try:
            return {tid: self._walk(process, tasks[stop][0]) for tid, stop in stops.items() if len(tasks[stop]) == 1}
        finally:
            self._drop_pages()

    def mark(self) -> None:
        self._marked_tag = self._next_tag

    def sweep(self, in_use: Container[int]) -> None:
        """Forgets the tags that were there at the last `mark`, and not in use then."""
        self.stacks = {tag: each for tag, each in self.stacks.items() if tag in in_use or tag >= self._marked_tag}

    def _new_tag(self) -> int:
        self._next_tag += 1
        return self._next_tag - 1

    def _claim(self, process: Process) -> Iterator[tuple[int, int, abi.Sleeper]]:
        """Begins a wait for each thread that sleeps, and gives its tag and id."""
        adopt = self._program.function("adopt_sleeper")
        tasks = self._tasks(process.pid)
        for tid in process.threads():
            # The kernel's structures are not known here, so a task is recognized by where it stopped.
            stop = blocked_at(process.pid, tid)
            if stop is None or len(tasks[stop]) != 1:
                continue
            task, tag = tasks[stop][0], self._new_tag()
            # One that woke just before its wait was begun is not waiting. Its tag then stands for nothing.
            if call(adopt, task.task, process.pid, tag) and blocked_at(process.pid, tid) == stop:
                yield tag, tid, task

    def _tasks(self, pid: int) -> defaultdict[Stop, list[abi.Sleeper]]:
        tasks: defaultdict[Stop, list[abi.Sleeper]] = defaultdict(list)
        for task in iterate_tasks(self._program.function("bpf_iter__task"), pid, abi.SLEEPER):
            tasks[Stop(task.sp, task.ip)].append(task)
        return tasks

    def _walk(self, process: Process, task: abi.Sleeper) -> RawStack:
        walk = self._program.function("walk_sleeper")
        if len(self._pages) > abi.MAX_COPIED_PAGES // 2:
            self._drop_pages()
        while True:
            self._result[0] = abi.SleeperWalk(LOST_STACK)
            call(walk, process.pid, task.ip, task.sp, task.bp)
            stack_id, missing_page = self._result[0]
            if not missing_page or len(self._pages) == abi.MAX_COPIED_PAGES:
                self._unwinder.stacks.catch_up()
                return self._unwinder.stacks.get(stack_id, process.pid)
            self._copy(process, missing_page)

    def _copy(self, process: Process, page: int) -> None:
        data = process.read(page, _COPY_BYTES)
        copy = self._pages[page] = ctypes.create_string_buffer(data, _COPY_BYTES)
        self._page_map[page] = ctypes.addressof(copy) if data else 0

    def _drop_pages(self) -> None:
        self._page_map.delete_all(self._pages)
        self._pages.clear()

    def _labels(self, pid: int, tid: int) -> Labels:
        if not self._unwinder.options.by_thread:
            return Labels()
        shown_id = innermost_id(pid, tid) if in_pid_namespace() else tid  # as bpf/unwind/targets.h has it
        return Labels(tid=shown_id, thread=thread_name(pid, tid))
