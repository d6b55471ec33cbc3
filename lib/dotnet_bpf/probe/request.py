"""What the user asked of a probe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.model.defaults import DEFAULT_MAX_RATE, DEFAULT_STORAGE_SIZE
from dotnet_bpf.probe.values.where import Filter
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
