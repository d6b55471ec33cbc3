"""From samples to a profile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dotnet_bpf.model import Diagnostic, Ending, Labels, Profile, Recording, Sample, Stack, WarningCode
from dotnet_bpf.symbols.stacks import KernelName, StackSymbolizer, SymbolizerAt, reuse_warnings

MAX_TIMELINE_BYTES = 120 << 20
# What a timeline takes for each set of labels, and for each weight under one.
_LABELS_BYTES, _WEIGHT_BYTES = 450, 60


class ProfileBuilder:
    """A profile that grows. Samples come in batches, and a process's symbols are needed only for its batch.

    With `slice_ms`, the labels hold times. If they take more than `max_bytes`, the slices are joined in pairs.
    """

    def __init__(
        self,
        symbolizer_at: SymbolizerAt,
        kernel_name: KernelName,
        slice_ms: int = 0,
        max_bytes: int = MAX_TIMELINE_BYTES,
    ) -> None:
        self._sources = symbolizer_at, kernel_name
        self._asked_slice_ms = self._slice_ms = slice_ms
        self._max_bytes = max_bytes
        # Hashing a deep stack is slow, so each gets a number.
        self._numbers: dict[Stack, int] = {}
        self._by_labels: dict[Labels, dict[int, int]] = {}
        self._complete = self._reused = 0

    def add(self, samples: Iterable[Sample]) -> None:
        symbolizer, numbers = StackSymbolizer(*self._sources), self._numbers
        last_raw, number = None, 0
        for _, raw, weight, _, labels in sorted(samples, key=lambda sample: sample.stack.time_ns):
            if raw is not last_raw:
                last_raw, number = raw, numbers.setdefault(symbolizer.symbolize(raw), len(numbers))
            self._add(labels, number, weight)
            self._complete += weight if raw.ending is Ending.COMPLETE else 0
        self._reused += len(symbolizer.reused)
        while self._slice_ms and self._bytes() > self._max_bytes and any(labels.time_ms for labels in self._by_labels):
            self._join_slices()

    def so_far(self, recording: Recording) -> Profile:
        """What has been added, without its times. The profile goes on growing."""
        stacks = list(self._numbers)
        sums: dict[Labels, Counter[int]] = {}
        for labels, weights in self._by_labels.items():
            sums.setdefault(labels._replace(time_ms=0), Counter()).update(weights)
        by_labels = {labels: {stacks[n]: weight for n, weight in each.items()} for labels, each in sums.items()}
        totals: Counter[Stack] = Counter()
        for each in by_labels.values():
            totals.update(each)
        return Profile(recording, totals, self._complete, by_labels)

    def finish(self, recording: Recording) -> Profile:
        stacks, by_labels = list(self._numbers), {}
        self._numbers.clear()
        totals = [0] * len(stacks)
        for labels in list(self._by_labels):
            weights = self._by_labels.pop(labels)
            by_labels[labels] = {stacks[number]: weight for number, weight in weights.items()}
            for number, weight in weights.items():
                totals[number] += weight
        all_stacks = next(iter(by_labels.values())) if len(by_labels) == 1 else dict(zip(stacks, totals, strict=True))
        recording = replace(recording.noting(*reuse_warnings(self._reused)), slice_ms=self._slice_ms)
        if self._slice_ms != self._asked_slice_ms:
            message = f"the timeline grew too large, so its slices are {self._slice_ms:,} ms long"
            hint = "For finer ones, record for a shorter time, or write a file at each interval with -i."
            recording.diagnostics.append(Diagnostic(WarningCode.TIMELINE_COARSENED, message, hint))
        return Profile(recording, all_stacks, self._complete, by_labels)

    def _add(self, labels: Labels, number: int, weight: int) -> None:
        if self._slice_ms and (inset := labels.time_ms % self._slice_ms):
            labels = labels._replace(time_ms=labels.time_ms - inset)
        weights = self._by_labels.setdefault(labels, {})
        weights[number] = weights.get(number, 0) + weight

    def _bytes(self) -> int:
        return _LABELS_BYTES * len(self._by_labels) + _WEIGHT_BYTES * sum(map(len, self._by_labels.values()))

    def _join_slices(self) -> None:
        self._slice_ms *= 2
        finer, self._by_labels = self._by_labels, {}
        while finer:
            labels, weights = finer.popitem()
            for number, weight in weights.items():
                self._add(labels, number, weight)
