"""Cycles of threads that wait for each other's locks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from dotnet_bpf.threads.dump import LockWait

_ATTEMPTS = 3  # a blocked thread wakes for a moment when it gets a signal


def find_cycles(waits: Mapping[int, LockWait]) -> list[list[int]]:
    """Cycles that share no thread, each from its lowest tid. One with a timeout in it will break, and is none."""
    edges = {tid: set(wait.holders) - {tid} for tid, wait in waits.items() if wait.endless}
    edges = {tid: holders & edges.keys() for tid, holders in edges.items()}
    waiters = defaultdict(list)
    for tid, holders in edges.items():
        for holder in holders:
            waiters[holder].append(tid)

    def remove(pending: list[int]) -> None:
        """With them go the threads that then lead nowhere."""
        while pending:
            gone = pending.pop()
            for waiter in waiters[gone] if edges.pop(gone, None) is not None else ():
                if waiter in edges:
                    edges[waiter].discard(gone)
                    pending += [] if edges[waiter] else [waiter]

    remove([tid for tid, holders in edges.items() if not holders])
    cycles = []
    while edges:
        path, tid = dict[int, None](), next(iter(edges))
        while tid not in path:
            path[tid], tid = None, min(edges[tid])
        cycle = list(path)[list(path).index(tid) :]
        first = cycle.index(min(cycle))
        cycles.append(cycle[first:] + cycle[:first])
        remove(cycle)
    return sorted(cycles)


def is_confirmed(
    cycle: Sequence[int], wait_of: Callable[[int], LockWait | None], asleep_since: Callable[[int], Hashable | None]
) -> bool:
    """The waits were read one after another, so they may never have held at once.

    They did if a second reading finds them again, and no thread of the cycle has run from before it until after it.
    """
    for _ in range(_ATTEMPTS):
        before = list(map(asleep_since, cycle))
        waits = zip(map(wait_of, cycle), [*cycle[1:], cycle[0]], strict=True)
        is_whole = all(wait and wait.endless and holder in wait.holders for wait, holder in waits)
        if is_whole and None not in before and before == list(map(asleep_since, cycle)):
            return True
    return False
