"""The flame graph as a picture with no script, for a ticket."""

from __future__ import annotations

import html
import textwrap
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from dotnet_bpf.analysis.alignment import Row, sums
from dotnet_bpf.analysis.categories import Category
from dotnet_bpf.model import Frame, FrameKind, Profile
from dotnet_bpf.model.units import percent, quantity
from dotnet_bpf.report.flamegraph.graph import Graph, difference_graph, profile_graph
from dotnet_bpf.report.flamegraph.subjects import drawn_label, short_labels
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.difference import ratio

WIDTH, MARGIN, ROW = 1200, 10, 17
CHARACTER = 6.7  # the width of one, in an 11 px monospace font
NARROWEST = 0.5  # pixels; a narrower frame is not drawn
_ROOT = Frame("all", FrameKind.LABEL)
_DIFFERENCE_HINT = "Widths are those of the later profile. A frame's colour is its change on that path alone."


class _Box(NamedTuple):
    frame: Frame
    category: Category
    depth: int
    offset: int
    weights: list[int]


def write(profile: Profile, style: Style) -> bytes:
    return _picture(profile_graph(replace(profile, by_labels={}), style))


def write_difference(before: Profile, after: Profile, style: Style) -> bytes:
    return _picture(difference_graph(before, after, style))


def _picture(graph: Graph) -> bytes:
    hints = [_DIFFERENCE_HINT] * graph.compared + list(graph.notes.values())
    parts = [f'<text x="{MARGIN}" y="24" font-size="16" font-weight="bold">{html.escape(graph.title)}</text>']
    y = 26
    for colour, texts in (("#222", graph.facts), ("#a04000", graph.caveats), ("#666", hints)):
        for line in (line for text in texts for line in textwrap.wrap(text, int((WIDTH - 2 * MARGIN) / CHARACTER))):
            y += ROW
            parts.append(f'<text x="{MARGIN}" y="{y}" fill="{colour}">{html.escape(line)}</text>')
    parts += _legend(graph, y + 10)
    top = y + 10 + ROW + 6
    total = sum(row.weights[0] for row in graph.rows)
    boxes = list(_boxes(graph, total)) if total else []
    in_both = _in_both(graph) if graph.compared else set()
    parts += (_draw(box, graph, total, top, in_both) for box in boxes)
    height = top + ROW * (1 + max((box.depth for box in boxes), default=0)) + MARGIN
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="11">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', opening, background, *parts, "</svg>\n"]).encode()


def _boxes(graph: Graph, total: int) -> Iterator[_Box]:
    least = total * NARROWEST / (WIDTH - 2 * MARGIN)
    pending = [(_Box(_ROOT, Category.OTHER, 0, 0, sums(graph.rows)), graph.aligned_rows or graph.rows)]
    while pending:
        box, rows = pending.pop()
        yield box
        offset = box.offset
        for step, members in _branches(rows, box.depth):
            weights = sums(members)
            if weights[0] >= least:
                child = _Box(graph.frames[step], graph.categories[step], box.depth + 1, offset, weights)
                pending.append((child, members))
            offset += weights[0]


def _branches(rows: list[Row], depth: int) -> Iterator[tuple[int, list[Row]]]:
    deeper = (row for row in rows if len(row.path) > depth)
    return ((step, list(group)) for step, group in groupby(deeper, lambda row: row.path[depth]))


def _in_both(graph: Graph) -> set[Frame]:
    """The frames that both sides of a difference have, on any path."""
    after, before = ({step for row in graph.rows if row.weights[side] for step in row.path} for side in (0, 1))
    return {graph.frames[step] for step in after & before}


def _draw(box: _Box, graph: Graph, total: int, top: int, in_both: set[Frame]) -> str:
    scale = (WIDTH - 2 * MARGIN) / total
    weight, label = box.weights[0], drawn_label(box.frame)
    x, y, width = MARGIN + box.offset * scale, top + box.depth * ROW, weight * scale
    details = f"{quantity(weight, graph.unit)}, {percent(weight, total)}"
    if graph.compared:
        change = ratio(box.weights[1], weight, is_in_both=box.frame in in_both)
        details += f"; before {quantity(box.weights[1], graph.unit)}, {change}"
        fill = _change_colour(box.weights[1], weight)
    else:
        fill = _colour(*box.category.value, 68 + zlib.crc32(label.encode()) % 10)
    room = int((width - 6) / CHARACTER)
    text = f'<text x="{x + 3:.1f}" y="{y + 12}">{html.escape(_fit(box.frame, room))}</text>' if room > 4 else ""
    return (
        f"<g><title>{html.escape(label)} ({html.escape(details)})</title>"
        f'<rect x="{x:.1f}" y="{y}" width="{max(width - 0.5, NARROWEST):.1f}" height="{ROW - 1}" fill="{fill}"/>'
        f"{text}</g>"
    )


def _fit(frame: Frame, room: int) -> str:
    labels = [drawn_label(frame), *short_labels(frame)]
    return next((text for text in labels if len(text) <= room), labels[-1][: room - 1] + "…")


def _legend(graph: Graph, y: int) -> Iterator[str]:
    entries = [(name, _colour(*each.value, 72)) for each, name in graph.legend.items()]
    if graph.compared:
        entries = [("grew", _change_colour(1, 4)), ("same", _change_colour(1, 1)), ("shrank", _change_colour(4, 1))]
    for index, (name, fill) in enumerate(entries):
        x = MARGIN + index * 140
        yield f'<rect x="{x}" y="{y}" width="12" height="12" fill="{fill}"/>'
        yield f'<text x="{x + 16}" y="{y + 10}">{name}</text>'


def _change_colour(before: int, after: int) -> str:
    strength = abs(after - before) / max(before, after)
    return _colour(5 if after > before else 215, min(90, 400 * strength), 88 - 24 * strength)


def _colour(hue: float, saturation: float, lightness: float) -> str:
    """As RGB, since some viewers of SVG know no hsl()."""
    import colorsys

    parts = colorsys.hls_to_rgb(hue / 360, lightness / 100, saturation / 100)
    return "#" + bytes(round(255 * part) for part in parts).hex()
