"""From the kernel's fine buckets to a log2 histogram and its percentiles."""

from __future__ import annotations

from collections import Counter

from dotnet_bpf.probe.results import Latency

_FINE_BITS = 10


class Durations:
    """A histogram of times. Each bucket has its sum too, so a percentile is the mean of the bucket that holds it."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._sums: Counter[int] = Counter()

    def add(self, bucket: int, count: int, total_ns: int) -> None:
        if count:
            self._counts[bucket] += count
            self._sums[bucket] += total_ns

    def add_one(self, duration_ns: int) -> None:
        self.add(fine_bucket(duration_ns), 1, duration_ns)

    def update(self, other: Durations) -> None:
        self._counts.update(other._counts)
        self._sums.update(other._sums)

    def summary(self) -> Latency:
        timed = self._counts.total()
        if not timed:
            return Latency(0, 0, 0, 0, ())
        by_power: Counter[int] = Counter()
        for bucket, count in self._counts.items():
            by_power[max(1, self._mean(bucket).bit_length())] += count
        buckets = tuple(((1 << bits - 1) & ~1, (1 << bits) - 1, count) for bits, count in sorted(by_power.items()))
        return Latency(timed, self._sums.total() // timed, self._percentile(50), self._percentile(99), buckets)

    def _mean(self, bucket: int) -> int:
        return self._sums[bucket] // self._counts[bucket]

    def _percentile(self, percent: int) -> int:
        remaining = -(-self._counts.total() * percent // 100)
        for bucket in sorted(self._counts, key=self._mean):
            remaining -= self._counts[bucket]
            if remaining <= 0:
                break
        return self._mean(bucket)


def fine_bucket(duration_ns: int) -> int:
    """For a time that is taken in user space, where finer buckets cost little. None is one of the kernel's."""
    shift = max(0, duration_ns.bit_length() - _FINE_BITS)
    return ~(duration_ns >> shift << shift)
