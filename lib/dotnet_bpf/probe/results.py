"""What a probe found. These are the values that report/ prints."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from dotnet_bpf.model import Profile, Recording, Stack


class Latency(NamedTuple):
    timed: int
    mean_ns: int
    p50_ns: int
    p99_ns: int
    buckets: tuple[tuple[int, int, int], ...]  # low and high (inclusive) in nanoseconds, and count


class AwaitSite(NamedTuple):
    """One `await` in the source."""

    awaited: str | None = None  # the method whose result it awaits; None for a variable
    file: str | None = None
    line: int | None = None
    state: int = 0  # the compiler's number for it


class Await(NamedTuple):
    site: AwaitSite
    latency: Latency  # of the calls that waited there, each with the sum of its waits
    share: float  # of the time of all calls
    waits: int = 0  # a loop waits there several times in one call


class Outcomes(NamedTuple):
    """How the timed calls of an async method ended."""

    succeeded: int
    failed: int  # by an exception or a cancellation
    at_once: int  # of both kinds, those that never waited


class Value(NamedTuple):
    """One value of a path, as text."""

    text: str
    is_string: bool = False  # so that the string "null" is not a null


NULL = Value("null")


class Group(NamedTuple):
    """The calls that had one value."""

    calls: int
    latency: Latency | None = None


class Estimate(NamedTuple):
    """What a count was scaled up from."""

    seen: int
    armed_share: float | None = None  # of the time, if the method was multiplexed with others
    is_lower_bound: bool = False


@dataclass
class MethodReport:
    name: str
    stacks: Counter[Stack] = field(default_factory=Counter)  # each starts with the method
    exact: bool = True  # there is evidence that no call was missed
    latency: Latency | None = None
    arguments: dict[str, Counter[Value]] = field(default_factory=dict)
    grouped_by: str = ""
    groups: dict[Value, Group] = field(default_factory=dict)  # the slowest first, or else the most frequent
    estimate: Estimate | None = None
    outcomes: Outcomes | None = None  # if it is timed until its task completes
    awaits: list[Await] = field(default_factory=list)  # the one with the most time first
    not_timed: str = ""  # why an async method has no times at all

    @property
    def calls(self) -> int:
        return sum(self.stacks.values())


@dataclass
class ProbeReport:
    recording: Recording
    methods: list[MethodReport]

    @property
    def calls(self) -> int:
        return sum(method.calls for method in self.methods)

    def as_profile(self) -> Profile:
        return Profile(self.recording, dict(sum((method.stacks for method in self.methods), Counter())))


class Call(NamedTuple):
    start_ns: int  # since the Unix epoch
    duration_ns: int | None  # None if its end was not seen
    thread: int
    stack: Stack
    values: dict[str, Value]
    failed: bool | None = None  # None unless its task was seen to complete
    waits: tuple[tuple[AwaitSite, int], ...] = ()  # in nanoseconds, the longest first


class ListedBody(NamedTuple):
    signature: str
    tier: str
    address: int
    size: int
    probe: str  # how it would be probed, or why not


class ListedMethod(NamedTuple):
    name: str
    signature: str
    assembly: str
    bodies: list[ListedBody]
