"""How many calls the threads in a hot loop made while the probe was off, from the loop's period and their CPU time."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from dotnet_bpf.abi.probe import LONGEST_GAP_NS, ThreadGaps

_BIAS_NS = 70  # the two traps differ by up to this much
_STANDARD_ERRORS = 2
_FEWEST_GAPS = 100
_LONG_RUN = 20  # calls between two breaks
_TOLERANCE = 0.2  # for the signs of a steady loop
_MOST_ERROR = 0.25  # of an estimate
_NEGLIGIBLE = 0.05  # of the CPU time


class Unseen(NamedTuple):
    """The calls that were made between the bursts."""

    calls: float
    is_lower_bound: bool


@dataclass
class _Sums:
    count: int = 0
    total: int = 0
    squares: int = 0

    def add(self, count: int, total: int, squares: int) -> None:
        self.count, self.total, self.squares = self.count + count, self.total + total, self.squares + squares

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def variance_of_mean(self) -> float:
        return max(0.0, self.squares / self.count - self.mean**2) / self.count


@dataclass
class _Thread:
    traps: _Sums = field(default_factory=_Sums)  # from the first instruction to the second: a bare trap
    laps: _Sums = field(default_factory=_Sums)  # from the second to the next call: a trap and one period
    breaks: int = 0

    @property
    def period_ns(self) -> float:
        return max(1.0, self.laps.mean - self.traps.mean)

    @property
    def error_ns(self) -> float:
        return _BIAS_NS + _STANDARD_ERRORS * math.sqrt(self.laps.variance_of_mean + self.traps.variance_of_mean)


class Loop:
    """What is known of the threads that call one method."""

    def __init__(self) -> None:
        self._threads: dict[int, _Thread] = defaultdict(_Thread)
        self._cpu_ns: Counter[int] = Counter()  # also of threads that are in another loop
        self._measurements = self._found_in_loop = self._paused_ns = 0

    def add_measurement(self, gaps: dict[int, ThreadGaps]) -> None:
        self._measurements += 1
        for thread, each in gaps.items():
            self._threads[thread].traps.add(each.traps, each.trap_ns, each.trap_squares)
            self._threads[thread].laps.add(each.laps, each.lap_ns, each.lap_squares)
            self._threads[thread].breaks += each.breaks
            self._found_in_loop += each.was_in_loop

    def add_pause(self, length_ns: int, cpu_ns: dict[int, int]) -> None:
        self._paused_ns += length_ns
        self._cpu_ns.update(cpu_ns)

    def unseen(self) -> Unseen | None:
        """None if nothing is known, or if the calls are too far apart for the traps to hold them back."""
        measured = {
            tid: each for tid, each in self._threads.items() if each.traps.count >= _FEWEST_GAPS <= each.laps.count
        }
        if not self._is_steady(measured):
            dense = (each for each in measured.values() if each.period_ns * _TOLERANCE < each.traps.mean)
            return Unseen(0, True) if any(each.laps.count > _LONG_RUN * each.breaks for each in dense) else None
        likely = sum(self._cpu_ns[tid] / each.period_ns for tid, each in measured.items())
        least = sum(self._cpu_ns[tid] / (each.period_ns + each.error_ns) for tid, each in measured.items())
        return Unseen(likely, False) if least >= likely * (1 - _MOST_ERROR) else Unseen(least, True)

    def _is_steady(self, measured: dict[int, _Thread]) -> bool:
        """Whether the threads spend all their CPU time in the loop.

        Traps stretch a spurt of calls, so that a long one looks steady from within. What tells is whether a thread is
        already in the loop when a measurement begins, which must be so as often as it runs.
        """
        cpu_ns = sum(self._cpu_ns[tid] for tid in measured)
        if not cpu_ns or sum(self._cpu_ns[tid] for tid in self._threads) > cpu_ns * (1 + _NEGLIGIBLE):
            return False
        in_breaks_ns = LONGEST_GAP_NS * sum(each.breaks for each in measured.values())
        in_loop_ns = sum(each.laps.count * (each.period_ns + each.error_ns) for each in measured.values())
        presence = self._found_in_loop / self._measurements / (cpu_ns / self._paused_ns)
        return abs(presence - 1) <= _TOLERANCE and in_breaks_ns <= _TOLERANCE * in_loop_ns
