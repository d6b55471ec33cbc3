"""Walking the stacks of threads while they sleep. bpf/programs/offcpu/sleepers.h is the other half."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import struct
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from dotnet_bpf.kernel.bpf.on_demand import call, iterate_tasks
from dotnet_bpf.kernel.bpf.program import ProgramType
from dotnet_bpf.model import Ending, RawStack
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import Place, blocked_at, innermost_id, thread_name
from dotnet_bpf.unwind.counts import CountKey
from dotnet_bpf.unwind.target_filter import in_pid_namespace
from dotnet_bpf.unwind.unwinder import Walker

_FIRST_TAG = 16  # the tags below are those of bpf/programs/offcpu/waits.h
MAX_COPIED_PAGES = 4096  # 600 frames need at most a third of them

_RECORD = struct.Struct("<4Qq127Q")  # struct sleeper
_COPY_BYTES = mmap.PAGESIZE + 64  # the walker's longest read may start on a page's last byte
_LOST_STACK = 0


class _Task(NamedTuple):
    pointer: int
    place: Place
    bp: int
    kernel: tuple[int, ...]


class Wait(NamedTuple):
    """One that is under way."""

    task: int
    key: CountKey
    began_ns: int


class Sleepers:
    """The kernel counts each one's wait under a tag of its own, and `stacks` tells what the tag stands for.

    Its methods raise OSError or Error where the kernel cannot do this.
    """

    def __init__(self, walker: Walker, label_threads: bool) -> None:
        self._walker = walker
        self._label_threads = label_threads
        self._tags = itertools.count(_FIRST_TAG)
        self._page_table = walker.program.table("copied_pages", "Q", "Q")
        self._result = walker.program.table("sleeper_walk", value="QQ")
        self._pages: dict[int, ctypes.Array[ctypes.c_char]] = {}
        self.stacks: dict[int, RawStack] = {}

    def adopt(self, process: Process) -> None:
        """Begins the waits of the threads that sleep already. Call it once the process's switches are traced."""
        try:
            claimed = list(self._claim(process))
            stacks = [self._walk(process, task) for _, _, task in claimed]
            if any(stack.ending is Ending.BROKEN for stack in stacks):
                self._walker.wait_ready()  # for the tables of the libraries that these walks came upon
            for (tag, tid, task), stack in zip(claimed, stacks, strict=True):
                whole = self._walk(process, task) if stack.ending is Ending.BROKEN else stack
                self.stacks[tag] = whole._replace(kernel=task.kernel, thread=self._label(process.pid, tid))
        finally:
            self._drop_pages()

    def walk_again(self, process: Process, broken: Mapping[Wait, RawStack]) -> None:
        """A thread may have fallen asleep in code whose unwind table came only later."""
        retag = self._walker.program.function("retag_wait", ProgramType.RAW_TRACEPOINT)
        tasks = {task.pointer: task for alike in self._tasks(process.pid).values() for task in alike}
        try:
            for wait, stack in broken.items():
                if wait.task in tasks and (whole := self._walk(process, tasks[wait.task])).user:
                    tag = next(self._tags)
                    self.stacks[tag] = whole._replace(kernel=stack.kernel, thread=stack.thread)
                    call(retag, wait.task, wait.began_ns, tag)
        finally:
            self._drop_pages()

    def keep_only(self, tags: Container[int]) -> None:
        self.stacks = {tag: stack for tag, stack in self.stacks.items() if tag in tags}

    def _claim(self, process: Process) -> Iterator[tuple[int, int, _Task]]:
        """Begins a wait for each thread that sleeps, and gives its tag and id."""
        adopt = self._walker.program.function("adopt_sleeper", ProgramType.RAW_TRACEPOINT)
        tasks = self._tasks(process.pid)
        for tid in process.threads():
            # The kernel's structures are not known here, so a task is told by where it stopped.
            place = blocked_at(process.pid, tid)
            if place is None or len(tasks[place]) != 1:
                continue
            task, tag = tasks[place][0], next(self._tags)
            # One that woke just before its wait was begun is not waiting. Its tag then stands for nothing.
            if call(adopt, task.pointer, process.pid, tag) and blocked_at(process.pid, tid) == place:
                yield tag, tid, task

    def _tasks(self, pid: int) -> defaultdict[Place, list[_Task]]:
        iterator = self._walker.program.function("bpf_iter__task", ProgramType.TRACING)
        tasks: defaultdict[Place, list[_Task]] = defaultdict(list)
        for pointer, ip, sp, bp, kernel_bytes, *frames in iterate_tasks(iterator, pid, _RECORD):
            tasks[Place(sp, ip)].append(_Task(pointer, Place(sp, ip), bp, tuple(frames[: max(kernel_bytes, 0) // 8])))
        return tasks

    def _walk(self, process: Process, task: _Task) -> RawStack:
        walk = self._walker.program.function("walk_sleeper", ProgramType.RAW_TRACEPOINT)
        if len(self._pages) > MAX_COPIED_PAGES // 2:
            self._drop_pages()
        while True:
            self._result.set((0,), (_LOST_STACK, 0))
            call(walk, process.pid, task.place.ip, task.place.sp, task.bp)
            stack_id, missing_page = self._result.get((0,)) or (_LOST_STACK, 0)
            if not missing_page or not self._copy(process, missing_page):
                self._walker.catch_up()
                return self._walker.stack(stack_id, process.pid)

    def _copy(self, process: Process, page: int) -> bool:
        """False if there is no room."""
        data = process.read(page, _COPY_BYTES)
        copy = self._pages[page] = ctypes.create_string_buffer(data, _COPY_BYTES)
        return self._page_table.set((page,), (ctypes.addressof(copy) if data else 0,))

    def _drop_pages(self) -> None:
        self._page_table.delete_all((page,) for page in self._pages)
        self._pages.clear()

    def _label(self, pid: int, tid: int) -> str:
        if not self._label_threads:
            return ""
        return f"{thread_name(pid, tid)}/{innermost_id(pid, tid) if in_pid_namespace() else tid}"  # as bpf/unwind/targets.h
