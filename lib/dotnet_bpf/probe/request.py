"""What the user asked of a probe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.model.defaults import DEFAULT_MAX_RATE, DEFAULT_STORAGE_SIZE
from dotnet_bpf.probe.values.where import Filter, is_about_result
from dotnet_bpf.symbols.pattern.matching import MethodPattern


class ProbeRequest(NamedTuple):
    patterns: Sequence[MethodPattern]
    latency: bool = False
    slower_than_ns: int = 0
    arguments: Sequence[str] = ()
    where: Filter = ()
    signatures: bool = False
    async_stacks: bool = False
    max_rate: int = DEFAULT_MAX_RATE
    storage_size: int = DEFAULT_STORAGE_SIZE
    handler: bytes = b""  # BPF instructions that take each call, in place of our own counting
    by: str = ""  # the path by whose values calls and times are grouped
    each: bool = False  # every call is reported, or with `slower_than_ns` every slow one. It needs `latency`
    until_await: bool = False  # an async method's time ends where it first has to wait

    @property
    def paths(self) -> list[str]:
        """All whose values are shown."""
        return list(dict.fromkeys(filter(None, (*self.arguments, self.by))))

    @property
    def reads_values(self) -> bool:
        return bool(self.paths or self.where)

    @property
    def filters_by_result(self) -> bool:
        return any(is_about_result(comparison.path) for comparison in self.where)

    @property
    def follows_exits(self) -> bool:
        return self.latency or self.filters_by_result or any(map(is_about_result, self.paths))

    @property
    def times_tasks(self) -> bool:
        return self.latency and not self.until_await

    @property
    def sends_calls(self) -> bool:
        return self.each or bool(self.slower_than_ns)

    @property
    def sends_every_call(self) -> bool:
        return self.each and not self.slower_than_ns
