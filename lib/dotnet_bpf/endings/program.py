"""bpf/programs/endings.c in the kernel."""

from __future__ import annotations

import contextlib
import logging
import os
from typing import NamedTuple

from dotnet_bpf.abi import endings as abi
from dotnet_bpf.abi.layout import U32
from dotnet_bpf.abi.unwind import PID_NAMESPACE
from dotnet_bpf.endings.copy_plan import copy_rules
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf import features
from dotnet_bpf.kernel.bpf.btf import kernel_members
from dotnet_bpf.kernel.bpf.links import link_fentry
from dotnet_bpf.kernel.bpf.program import Size
from dotnet_bpf.kernel.bpf.sources import Variant
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.layouts.structures import Layout
from dotnet_bpf.unwind.target_filter import kernel_namespace, own_pid_namespace
from dotnet_bpf.unwind.unwinder import Unwinder

_EVENT_RING_BYTES = 256 << 10
_PIECE_RING_BYTES = 2 << 20  # a crash takes some tens of KiB
_TRACEPOINTS = {
    "signal_generate": "on_signal_sent",
    "signal_deliver": "on_signal_taken",
    "mark_victim": "on_oom_kill",
    "sched_process_exit": "on_thread_exit",
}
_WALKER = "take_capture"
_EXIT_FUNCTION = "do_group_exit"
_RSS_COUNTS = 4
_MEMBERS = {
    **{
        name: f"task_struct.{name}" for name in ("tgid", "flags", "comm", "group_leader", "real_parent", "signal", "mm")
    },
    "live": "signal_struct.live",
    "signal_flags": "signal_struct.flags",
    "group_exit_code": "signal_struct.group_exit_code",
}
_RSS, _OLD_RSS, _COUNT = "mm_struct.rss_stat", "mm_rss_stat.count", "percpu_counter.count"

_log = logging.getLogger(__name__)


class Piece(NamedTuple):
    header: abi.PieceHeader
    data: bytes


class EndingsProgram:
    """The program, which the unwinder owns. Its constructor raises Error if this kernel cannot have it."""

    def __init__(self, unwinder: Unwinder) -> None:
        offsets = _kernel_offsets()
        sizes = {"last_events": Size(_EVENT_RING_BYTES), "pieces": Size(_PIECE_RING_BYTES)}
        program = self._program = unwinder.load(Variant.of("endings"), sizes)
        program.link_tail_call("steps", _WALKER)
        self._events, self._pieces = program.ring("last_events"), program.ring("pieces")
        self._runtimes = program.map("runtimes", U32, abi.RUNTIME)
        self._first_rules: dict[Layout, int] = {}
        self._links: list[int] = []
        self.sees_exit_calls = features.exit_tracepoint_has_memory()
        own = PID_NAMESPACE.pack(kernel_namespace(own_pid_namespace()))
        program.map("ending_settings", U32, abi.ENDING_SETTINGS)[0] = abi.EndingSettings(
            abi.KERNEL_OFFSETS.pack(offsets), own, self.sees_exit_calls
        )

    def attach(self) -> None:
        """Raises Error."""
        for tracepoint, function in _TRACEPOINTS.items():
            self._links.append(self._program.attach_raw_tracepoint(tracepoint, function))

    def attach_to_exit_calls(self) -> None:
        """For an older kernel. That loads the walker again, and needs ftrace."""
        try:
            self._links.append(link_fentry(self._program.fentry_function("on_group_exit", _WALKER, _EXIT_FUNCTION)))
            self.sees_exit_calls = True
        except (Error, OSError) as error:
            _log.info("the callers of an exit will not be known: %s", error)

    def detach(self) -> None:
        while self._links:
            os.close(self._links.pop())

    def set_runtime(self, process: Process, layout: Layout, thread_store: int) -> None:
        """Has the process's memory copied at its end. `thread_store` may be 0, and then no exception is."""
        if layout not in self._first_rules and len(self._first_rules) < abi.MAX_LAYOUTS:
            first = self._first_rules[layout] = len(self._first_rules) * abi.MAX_COPY_RULES
            rules = self._program.map("copy_rules", U32, abi.COPY_RULE)
            for index, rule in enumerate(copy_rules(layout), first):
                rules[index] = rule
        thread = layout.thread
        members = (
            thread.link,
            thread.os_id,
            thread.stack_top,
            thread.last_thrown,
            thread.is_fatal_error,
            thread.top_frame,
        )
        with contextlib.suppress(KeyError, Error):  # there is no room
            self._runtimes[process.pid] = abi.Runtime(
                PID_NAMESPACE.pack(kernel_namespace(process.pid_namespace)),
                thread_store and thread_store + layout.thread_store.first_link.offset,
                self._first_rules[layout],
                *(member.offset for member in (*members, *layout.inlined_call_frame)),
            )

    def forget_runtime(self, pid: int) -> None:
        self._runtimes.delete(pid)

    def read(self) -> tuple[list[abi.LastEvent], list[Piece]]:
        """An event's pieces are among these, or came earlier."""
        events = list(map(abi.LAST_EVENT.unpack, self._events.read()))
        records = self._pieces.read()
        return events, [Piece(abi.PIECE_HEADER.unpack(each), each[abi.PIECE_HEADER.size :]) for each in records]


def _kernel_offsets() -> abi.KernelOffsets:
    found = kernel_members(*_MEMBERS.values(), _RSS, _OLD_RSS, _COUNT)
    if missing := [member for member in _MEMBERS.values() if member not in found]:
        raise Error(f"the kernel's BTF does not describe {missing[0]}.")
    offsets = abi.KernelOffsets(**{name: found[member].offset for name, member in _MEMBERS.items()})
    rss = found.get(_RSS)
    # The counts are plain numbers up to Linux 6.1, and then counters. In any other form they are left out.
    count = {"mm_rss_stat": found.get(_OLD_RSS), "percpu_counter": found.get(_COUNT)}.get(rss.type) if rss else None
    if not (rss and count):
        return offsets
    return offsets._replace(first_rss_count=rss.offset + count.offset, rss_count_size=rss.size // _RSS_COUNTS)
