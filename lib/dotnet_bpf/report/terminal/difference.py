"""Two profiles side by side: what grew and shrank."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.hot_spots import method_weights, notable_callers
from dotnet_bpf.analysis.noise import Noise
from dotnet_bpf.model import Profile, Unit
from dotnet_bpf.model.units import amount
from dotnet_bpf.report import summary
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.layout import columns
from dotnet_bpf.report.text import printable

WITHIN_NOISE = "~"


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
    shown = readable(before, style.plumbing).stacks, readable(after, style.plumbing).stacks
    (old_self, old_total), (new_self, new_total) = map(method_weights, shown)
    callers, by_total = notable_callers(*shown)
    unit, noise = after.recording.unit, Noise.between(before, after)
    in_both = set(old_total & new_total)
    sections = [
        *_changes("self", old_self, new_self, old_self.keys() | new_self.keys(), in_both, unit, noise, style),
        *_changes(by_total, old_total, new_total, callers, in_both, unit, noise, style),
    ]
    if sections and any(noise):
        heading += f"\nA change with {WITHIN_NOISE} is within sampling noise."
    return ("\n\n".join([heading, *(sections or ["No method grew or shrank."])]) + "\n").encode()


def _changes(
    order: str,
    old: Counter[str],
    new: Counter[str],
    names: set[str],
    in_both: set[str],
    unit: Unit,
    noise: Noise,
    style: Style,
) -> Iterator[str]:
    for verb, changes, sign in (("Grew", new - old, "+"), ("Shrank", old - new, "-")):
        rows = []
        for name in sorted(changes.keys() & names, key=lambda name: (-changes[name], name))[: style.top]:
            change, sides = sign + amount(changes[name], unit), (amount(side[name], unit) for side in (old, new))
            mark = WITHIN_NOISE if noise.explains(old[name], new[name]) else ""
            rows.append(
                (mark + change, ratio(old[name], new[name], is_in_both=name in in_both), *sides, printable(name))
            )
        if rows:
            yield columns(f"{verb}, by {order}", ("CHANGE", "CHANGE%", "BEFORE", "AFTER", "METHOD"), rows, style)


def ratio(before: int, after: int, *, is_in_both: bool = False) -> str:
    """A method that both profiles have is never new or gone, though these weights of it may be 0."""
    if not before:
        return "from 0" if is_in_both else "new"
    if not (after or is_in_both):
        return "gone"
    return f"{100 * (after - before) / before:+,.1f}%"
