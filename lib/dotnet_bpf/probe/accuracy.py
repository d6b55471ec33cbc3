"""What a probe may have missed, by method, and the warnings that say so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dotnet_bpf.probe.selection.methods import ProbedMethod

_NAMED = 3

Reasons = dict[str, set[ProbedMethod]]


class Doubts:
    """Each reason is a sentence with {} for the methods' names."""

    def __init__(self) -> None:
        self._lasting: Reasons = defaultdict(set)
        self._recent: Reasons = defaultdict(set)

    def add(self, reason: str, methods: Iterable[ProbedMethod], *, lasting: bool = False) -> None:
        (self._lasting if lasting else self._recent)[reason].update(methods)

    def current(self) -> Reasons:
        both = {
            reason: self._lasting.get(reason, set()) | self._recent.get(reason, set())
            for reason in (*self._lasting, *self._recent)
        }
        return {reason: methods for reason, methods in both.items() if methods}

    def take(self) -> Reasons:
        """Those that hold for the time since the last call."""
        reasons = self.current()
        self._recent.clear()
        return reasons


def as_warnings(reasons: Mapping[str, Iterable[ProbedMethod]]) -> list[str]:
    """Overloads share a name, so one's warning may be just the start of another's."""
    warnings = [reason.replace("{}", list_names(methods), 1) for reason, methods in reasons.items()]
    return [warning for warning in warnings if not any(other.startswith(f"{warning}. ") for other in warnings)]


def list_names(methods: Iterable[ProbedMethod]) -> str:
    names = list(dict.fromkeys(method.name for method in sorted(methods, key=lambda method: method.number)))
    more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    return ", ".join(names[:_NAMED]) + more
