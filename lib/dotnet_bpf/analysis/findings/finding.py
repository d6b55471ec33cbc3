"""What a rule answers, and the words that the rules share. docs/guides/triage.md states each threshold."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.run.triage.observation import Need, Observation
from dotnet_bpf.threads.dump import ThreadState

STUCK_SECONDS = 5.0
NO_CGROUP = "no mount of its cgroup is in reach"


class Finding(NamedTuple):
    kind: str
    method: str | None  # the nearest application method
    summary: str
    next: str  # a command
    resource: str = ""  # of a finding of growth
    cause: str = ""  # the application method that `method` waits for, such as a lock's holder

    def with_patterns(self, patterns: OwnPatterns) -> Finding:
        """The next command is to count the same code as the application's."""
        command, _, rest = self.next.partition(" ")
        flags = [f"{'--app' if is_own else '--library'} {shlex.quote(it)}" for it, is_own in patterns.rules]
        return self._replace(next=" ".join([command, *flags, rest])) if rest and command != "dotnet-memory" else self


class NotChecked(NamedTuple):
    """A kind of finding that cannot be ruled out."""

    kind: str
    reason: str


Answers: TypeAlias = Iterator[Finding | NotChecked]


def lacking(seen: Observation, kind: str, *needed: Need) -> list[NotChecked]:
    """Empty if all that this kind needs is there."""
    return [NotChecked(kind, seen.lacking[each]) for each in needed if each in seen.lacking][:1]


def threads_of(seen: Observation) -> list[ThreadState]:
    return seen.threads.threads if seen.threads else []


def profile_command(seen: Observation, options: str = "--lines", seconds: int = 10) -> str:
    return f"dotnet-profile {options} {seen.pid} {seconds}"


def threads_command(seen: Observation) -> str:
    return f"dotnet-threads {seen.pid}"
