"""The thread pool's threads and queues, and the timers."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.formats.type_name import readable_field
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.objects import ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.collections import queue_length

_THREADING = "System.Threading"
_COUNTS_AT = 64  # in the pool's padded fields: how many threads work, exist and are wanted


class ThreadPool:
    """A reader for the moments between two collections. It raises FormatError."""

    def __init__(self, clr: ClrRuntime) -> None:
        self._clr = clr
        self._heap = clr.heap()
        self._statics: dict[str, int] = {}

    def threads(self) -> int:
        pool = self._static("PortableThreadPool", "ThreadPoolInstance")
        return (
            self._heap.memory.number(pool.address + pool.type.offset("_separated") + _COUNTS_AT + 2, 2) if pool else 0
        )

    def queued(self) -> int:
        """The jobs in the shared queues, whose number differs between releases, and in each thread's own."""
        work, lists = self._static("ThreadPool", "s_workQueue"), "ThreadPoolWorkQueue+WorkStealingQueueList"
        held = work.held() if work else []
        shared = {
            it for each in held for it in (each.held() if each.type.is_array else [each]) if it.type.has_field("_tail")
        }
        local = own.held() if (own := self._static(lists, "_queues", "s_queues")) else []
        tails, heads = (self._heap.numbers(local, name) for name in ("m_tailIndex", "m_headIndex"))
        return sum(map(queue_length, shared)) + sum(
            max(0, tail - head) for tail, head in zip(tails, heads, strict=True)
        )

    def timers(self) -> int:
        return sum(self._heap.numbers(self._timer_queues(), "ActiveCount", "q"))

    def some_timers(self, most: int) -> Iterator[ClrObject]:
        """The newest of each list."""
        queues = self._timer_queues()
        for timer in (queue.field(name) for queue in queues for name in ("_longTimers", "_shortTimers")):
            for _ in range(most // len(queues)):
                if not timer:
                    break
                yield timer
                timer = timer.field("_next")

    def _timer_queues(self) -> list[ClrObject]:
        return queues.held() if (queues := self._static("TimerQueue", "Instances")) else []

    def _static(self, owner: str, *names: str) -> ClrObject:
        """The field has one of these names."""
        if owner not in self._statics and (loaded := self._clr.find_type(CORE_LIBRARY, f"{_THREADING}.{owner}")):
            found = (address for address, name in loaded.reference_statics() if readable_field(name) in names)
            self._statics.update((owner, address) for address in found)
        return self._heap.object(self._heap.memory.word(self._statics.get(owner, 0)))
