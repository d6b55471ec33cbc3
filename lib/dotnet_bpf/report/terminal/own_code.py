"""The tables that say which of the application's methods a weight belongs to, and what they were doing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dotnet_bpf.analysis.hot_spots import WHOLE_RUN, HotSpots
from dotnet_bpf.analysis.own_code import Doing, OwnMethod, own_methods
from dotnet_bpf.model import Frame, FrameKind, Stack, Unit
from dotnet_bpf.model.units import amount, percent
from dotnet_bpf.report.labels import source_place
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.layout import MIN_NAME_WIDTH, columns, figure_widths
from dotnet_bpf.report.text import printable, shorten

NO_OWN_CODE = "[no application code]"

_MAX_DOINGS = 3
_NOTABLE_SHARE = 0.05  # of a method's weight, or of a run
_WEIGHTS = {Unit.MICROSECONDS: "TIME"}


def own_table(spots: HotSpots, parked: Mapping[Stack, int], count: int, style: Style) -> str:
    """The heaviest application methods. The row of the stacks that have none is kept, unless it is the lightest.

    A method that only held a thread in one of the `parked` waits comes after those that came and went, and is marked.
    """
    methods = sorted(spots.own, key=lambda method: -method.weight)[:count]
    if spots.own[0] not in methods:
        methods[-1] = spots.own[0]
    parked_weights = {each.name: each.weight for each in own_methods(parked, waiting=True) if each.name}
    still = {each.name for each in methods if parked_weights.get(each.name or "", 0) >= WHOLE_RUN * each.weight > 0}
    last_weight = least_notable(spots)
    methods.sort(key=lambda it: (it.name is None, -(last_weight if it.name in still else it.weight), -it.weight))
    rows = []
    for method in methods:
        doings = _doings(method, spots.total)
        if method.name in still:
            doings = [f"{_doing(method.doing.most_common(1)[0][0])}, for the whole run"]
        rows.append((method.weight, printable(method.name or NO_OWN_CODE), doings))
    return _table("Nearest application method", ("METHOD", "DOING"), rows, spots, style)


def least_notable(spots: HotSpots) -> float:
    """The microseconds of waiting that say more than a thread does which never woke."""
    return _NOTABLE_SHARE * spots.profile.recording.duration_ns / 1000


def group_table(spots: HotSpots, count: int, style: Style) -> str:
    rows = [
        (weight, printable(" ".join(roots)), [printable(heaviest.name or NO_OWN_CODE)])
        for roots, weight, heaviest in spots.groups[:count]
    ]
    title = "Groups" if count >= len(spots.groups) else f"The heaviest of {len(spots.groups):,} groups"
    return _table(title, ("ROOT", "HEAVIEST METHOD"), rows, spots, style)


def shutdown_note(spots: HotSpots) -> list[str]:
    """Says which waits for shutdown were left out, since a Main that waits all the time may be what is wrong."""
    methods = own_methods(spots.shutdown_waits, waiting=True)
    if not methods:
        return []
    weight, first = sum(method.weight for method in methods), methods[0]
    where = f"{first.name} in {first.doing.most_common(1)[0][0].name}{' and others' * (len(methods) > 1)}"
    return [f"Not listed, as it seems to wait for shutdown: {printable(where)} ({percent(weight, spots.total)})."]


def _doings(method: OwnMethod, total: int) -> list[str]:
    first, *others = method.doing.most_common(_MAX_DOINGS)
    notable = [first, *(pair for pair in others if pair[1] >= _NOTABLE_SHARE * method.weight)]
    if first[1] == method.weight:
        return [_doing(first[0])]
    return [f"{_doing(doing)} {percent(weight, total)}" for doing, weight in notable]


def _doing(doing: Doing) -> str:
    place = source_place(Frame("", FrameKind.LABEL, file=doing.file, line=doing.line))
    return printable(doing.name) + (f" at {place}" if place else "")


def _table(
    title: str, headers: tuple[str, str], rows: Sequence[tuple[int, str, list[str]]], spots: HotSpots, style: Style
) -> str:
    """Each row is a weight, a name, and details, of which there are as many as fit."""
    unit = spots.profile.recording.unit
    figure_headers = _WEIGHTS.get(unit, unit.value.upper()), "SHARE"
    figures = [(amount(weight, unit), percent(weight, spots.total)) for weight, _, _ in rows]
    name_width = max(len(headers[0]), *(len(name) for _, name, _ in rows))
    room = None
    if style.width:
        both = style.width - sum(figure_widths(figure_headers, figures)) - 6
        name_width = min(name_width, max(MIN_NAME_WIDTH, both // 2, both - max(len(row[2][0]) for row in rows)))
        room = max(len(headers[1]), both - name_width)

    def text(name: str, details: list[str]) -> str:
        while room and details[1:] and len(", ".join(details)) > room:
            details = details[:-1]
        joined = ", ".join(details)
        return f"{shorten(name, name_width):<{name_width}}  {shorten(joined, room) if room else joined}"

    cells = [(*pair, text(name, details)) for pair, (_, name, details) in zip(figures, rows, strict=True)]
    return columns(title, (*figure_headers, text(headers[0], [headers[1]])), cells, style._replace(width=None))
