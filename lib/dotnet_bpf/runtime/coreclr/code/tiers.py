"""The tier of a JIT body, from the runtime's list of each method's code versions."""

from __future__ import annotations

import time
from collections.abc import Iterator

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Tier
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.code.heaps import Code
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature, Layout

MAX_CODE_VERSIONS = 256
MAX_PROBES = 256

_TIERS = (Tier.TIER0, Tier.TIER1, Tier.OSR, Tier.OPTIMIZED, Tier.TIER0_INSTRUMENTED, Tier.TIER1_INSTRUMENTED)
_SEARCHED_BYTES, _SEARCHED_SLOTS = 4096, 64
_SEARCH_AGAIN_SECONDS = 0.1


class Tiers:
    """A reader of tiers. OPTIMIZED stands for any code outside tiering."""

    def __init__(self, memory: Memory, layout: Layout, variables: Globals) -> None:
        self._memory = memory
        self._layout = layout
        self._version = layout.native_code_version_node
        self._globals = variables
        self._states = 0  # the address of the hash table of versioning states, up to .NET 8
        self._next_search = 0.0

    def of(self, code: Code) -> Tier:
        if code.entered_midway:
            return Tier.OSR
        try:
            shape = self._layout.method_desc
            if not self._memory.member(code.method_desc, shape.tiering_flags) & shape.is_tiered:
                return Tier.OPTIMIZED
            if Feature.TIERS not in self._layout.features:
                return Tier.UNKNOWN
            state = self._versioning_state(code.method_desc)
            version = state and self._memory.member(state, self._version.first_in_state)
            # A method's only version is at tier 0, unless the JIT chose to optimize it at once.
            return self._tier_among(version, code.start) if version else Tier.UNKNOWN
        except FormatError:
            return Tier.UNKNOWN

    def _tier_among(self, version: int, code_start: int) -> Tier:
        shape, unfinished = self._version, False
        for _ in range(MAX_CODE_VERSIONS):
            start, version, tier = self._memory.members(version, shape.code, shape.next, shape.tier)
            if start == code_start:
                return _TIERS[tier] if tier < len(_TIERS) else Tier.UNKNOWN
            unfinished |= not start
            if not version:
                break
        return Tier.UNKNOWN if unfinished else Tier.TIER0  # the first version is the one without a node

    def _versioning_state(self, method_desc: int) -> int:
        if member := self._layout.method_desc.code_data:
            code_data = self._memory.member(method_desc, member)
            return code_data and self._memory.member(code_data, self._version.state_in_code_data)
        if not self._states and time.monotonic() >= self._next_search:
            self._states = next(self._search_states(), 0)  # it cannot be recognized while it is empty
            self._next_search = time.monotonic() + _SEARCH_AGAIN_SECONDS
        return self._states and self._look_up(method_desc)

    def _look_up(self, method_desc: int) -> int:
        """The runtime's SHash: open addressing with double hashing, on the low 32 bits of the key."""
        slots, size, *_ = self._memory.members(self._states, *self._layout.s_hash)
        hashed = method_desc & 0xFFFFFFFF
        for attempt in range(min(size - 1, MAX_PROBES)):
            state = self._memory.pointer(slots + 8 * ((hashed + attempt * (hashed % (size - 1) + 1)) % size))
            if not state or self._memory.pointer(state) == method_desc:
                return state
        return 0

    def _search_states(self) -> Iterator[int]:
        """The table lies in the AppDomain, which one of the runtime's first globals points to. Its shape tells it."""
        for holder in self._globals.first_values():
            for at, (slots, size, filled, ever, most) in self._memory.scan(
                holder, _SEARCHED_BYTES, *self._layout.s_hash
            ):
                if 0 < filled <= ever <= most == size * 3 // 4 and self._holds_states(slots, size):
                    yield at

    def _holds_states(self, slots: int, size: int) -> bool:
        """A state and its first version name the same method."""
        pointers = self._memory.pointers
        states = list(filter(None, pointers(range(slots, slots + 8 * min(size, _SEARCHED_SLOTS), 8))))
        versions = pointers([state + self._version.first_in_state.offset for state in states])
        named = pointers([version + self._version.method_desc.offset for version in versions])
        pairs = zip(pointers(states), named, strict=True)
        return 2 * sum(0 != own == its for own, its in pairs) > len(states)
