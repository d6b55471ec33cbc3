"""Reading the weights that bpf/unwind/counts.h sums."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from dotnet_bpf.kernel.bpf.maps import Fields
from dotnet_bpf.model import Ending, RawStack
from dotnet_bpf.unwind.unwinder import Walker

KEY_FIELDS = "QIIII16s"  # struct count_key

_MEMBARRIER, _MEMBARRIER_GLOBAL = 324, 1


class CountKey(NamedTuple):
    stack: int
    pid: int
    epoch: int
    tag: int
    tid: int
    thread_name: bytes


class Tagged(NamedTuple):
    tag: int
    stack: RawStack


class StackCounts:
    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._tables = [walker.program.table(name, KEY_FIELDS) for name in ("counts", "lost_counts")]
        self._epoch_table = walker.program.table("count_epoch", value="I")
        self._epoch = 0

    def peek(self) -> Counter[Tagged]:
        """The weights so far. They stay in the kernel."""
        return self._resolve([item for table in self._tables for item in table.items()])

    def drain(self, *, running: bool, stacks_in_use: Iterable[int] = ()) -> Counter[Tagged]:
        """Takes the weights out. While the programs are `running`, each event lands in this report or the next.

        `stacks_in_use` are the ids that the programs still hold, and may count later.
        """
        self._epoch += 1
        self._epoch_table.set((0,), (self._epoch,))
        if running:
            wait_for_running_programs()
        taken: list[tuple[Fields, Fields]] = []
        for table in self._tables:
            finished = [(key, weight) for key, weight in table.items() if CountKey._make(key).epoch != self._epoch]
            table.delete_all(key for key, _ in finished)
            taken += finished
        weights = self._resolve(taken)
        if running:
            self._walker.forget_stacks(stacks_in_use)
        return weights

    def stack_of(self, key: CountKey) -> RawStack:
        stack = self._walker.stack(key.stack, key.pid)
        if not key.tid:
            return stack
        name = key.thread_name.partition(b"\0")[0].decode(errors="replace")
        return stack._replace(thread=f"{name}/{key.tid}")

    def _resolve(self, items: list[tuple[Fields, Fields]]) -> Counter[Tagged]:
        self._walker.catch_up()
        weights: Counter[Tagged] = Counter()
        for fields, (weight,) in items:
            key = CountKey._make(fields)
            weights[Tagged(key.tag, self.stack_of(key))] += weight
        return +weights


def wait_for_running_programs() -> None:
    """Returns once each BPF program that was running has ended: membarrier waits for an RCU grace period."""
    if ctypes.CDLL(None).syscall(_MEMBARRIER, _MEMBARRIER_GLOBAL, 0, 0) < 0:
        time.sleep(0.02)  # kernels with nohz_full refuse it


def full_table_warnings(stacks: Iterable[RawStack], storage_size: int) -> list[str]:
    if not any(stack.ending is Ending.LOST for stack in stacks):
        return []
    return [f"the stack table was full, so some stacks are [lost]. Raise --stack-storage-size from {storage_size}."]
