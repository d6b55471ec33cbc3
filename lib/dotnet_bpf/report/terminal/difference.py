"""Two profiles side by side: whether they can be compared, and what grew and shrank."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Profile, Stack, Unit
from dotnet_bpf.model.units import amount
from dotnet_bpf.report import summary
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.table import columns, method_weights, notable_callers
from dotnet_bpf.report.text import printable

UNEQUAL_DURATIONS = 1.1  # a greater ratio gets a warning


def comparable(before: Profile, after: Profile, normalize: bool) -> Profile:
    """The earlier profile, in weights that mean the same as the later one's."""
    old, new = before.recording, after.recording
    if old.unit is not new.unit:
        raise Error(
            f"cannot compare {old.unit.value} with {new.unit.value}. "
            "Give two profiles of one event, or tell the unit of a folded file with --unit."
        )
    if old.event and new.event and old.event != new.event:
        before = _noted(before, f"It measures {old.event}, not {new.event}.")
    if normalize and before.total and after.total:
        return _scaled(before, after.total, before.total, "to the same total")
    shorter, longer = sorted((old.duration_ns, new.duration_ns))
    if shorter and longer > shorter * UNEQUAL_DURATIONS:
        before = _noted(before, "The two durations differ. --normalize compares shares instead of weights.")
    if old.period_ns and new.period_ns and old.period_ns != new.period_ns:
        return _scaled(before, old.period_ns, new.period_ns, "to the same sampling rate", period_ns=new.period_ns)
    return before


def title(before: Profile, after: Profile) -> str:
    names = dict.fromkeys(summary.title(profile.recording) for profile in (before, after))
    return f"Difference: {' to '.join(names)}"


def facts(before: Profile, after: Profile) -> list[str]:
    return [f"Before: {summary.facts(before)}", f"After: {summary.facts(after)}"]


def caveats(before: Profile, after: Profile) -> list[str]:
    old, new = summary.caveats(before), summary.caveats(after)
    return [text if text in new else f"Before: {text}" for text in old] + [f"After: {t}" for t in new if t not in old]


def write_table(before: Profile, after: Profile, style: Style) -> bytes:
    heading = "\n".join([title(before, after), *facts(before, after), *caveats(before, after)])
    shown = readable(before, style), readable(after, style)
    (old_self, old_total), (new_self, new_total) = map(method_weights, shown)
    callers, by_total = notable_callers(*shown)
    unit = after.recording.unit
    sections = [
        *_changes("self", old_self, new_self, old_self.keys() | new_self.keys(), unit, style),
        *_changes(by_total, old_total, new_total, callers, unit, style),
    ]
    return ("\n\n".join([heading, *(sections or ["No method grew or shrank."])]) + "\n").encode()


def _changes(
    order: str, old: Counter[str], new: Counter[str], names: set[str], unit: Unit, style: Style
) -> Iterator[str]:
    for verb, changes, sign in (("Grew", new - old, "+"), ("Shrank", old - new, "-")):
        rows = []
        for name in sorted(changes.keys() & names, key=lambda name: (-changes[name], name))[: style.top]:
            change, sides = sign + amount(changes[name], unit), (amount(side[name], unit) for side in (old, new))
            rows.append((change, ratio(old[name], new[name]), *sides, printable(name)))
        if rows:
            yield columns(f"{verb}, by {order}", ("CHANGE", "CHANGE%", "BEFORE", "AFTER", "METHOD"), rows, style)


def ratio(before: int, after: int) -> str:
    if not before or not after:
        return "new" if after else "gone"
    return f"{100 * (after - before) / before:+,.1f}%"


def _noted(profile: Profile, warning: str) -> Profile:
    return replace(profile, recording=replace(profile.recording, warnings=[*profile.recording.warnings, warning]))


def _scaled(profile: Profile, numerator: int, denominator: int, aim: str, period_ns: int = 0) -> Profile:
    """Rounds the running sum, not each weight, so that many small stacks do not all round to nothing."""
    stacks: Counter[Stack] = Counter()
    exact = given = 0
    for stack, weight in profile.stacks.items():
        exact += weight * numerator
        stacks[stack] = exact // denominator - given
        given += stacks[stack]
    scaled = Profile(replace(profile.recording, period_ns=period_ns), +stacks)
    return _noted(scaled, f"Its weights are scaled by {numerator / denominator:.4g}, {aim}.")
