"""The flame graph as one HTML file that needs no network."""

from __future__ import annotations

import json
import re
from pathlib import Path

from dotnet_bpf.analysis.categories import Category, category
from dotnet_bpf.model import Profile
from dotnet_bpf.model.units import measure
from dotnet_bpf.report.flamegraph.graph import Graph, Row, difference_graph, profile_graph
from dotnet_bpf.report.labels import source_place
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.text import printable

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("tree.js", "words.js", "flames.js", "methods.js", "main.js")


def write(profile: Profile, style: Style) -> bytes:
    return _page(profile_graph(profile, style))


def write_difference(before: Profile, after: Profile, style: Style) -> bytes:
    return _page(difference_graph(before, after, style))


def _page(graph: Graph) -> bytes:
    script = "\n".join(map(_asset, _SCRIPTS))
    parts = {
        "style": _asset("page.css"),
        "script": script,
        "script_hash": _digest(script),  # the page's policy lets no other script run, and nothing load
        "data": json.dumps(_data(graph), separators=(",", ":")).replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], _asset("page.html")).encode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    import base64
    import hashlib

    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _data(graph: Graph) -> dict[str, object]:
    categories = list(Category)
    return {
        "title": graph.title,
        "facts": graph.facts,
        "caveats": graph.caveats,
        "hints": graph.hints,
        "unit": graph.unit.value,
        "steps": measure(graph.unit).steps,
        "compared": graph.compared,
        "categories": [(each.name.lower(), *each.value) for each in categories],
        "frames": [
            (printable(frame.name), source_place(frame), printable(frame.module), categories.index(category(frame)))
            for frame in graph.frames
        ],
        "stacks": _encode(graph.rows),
    }


def _encode(rows: list[Row]) -> list[int]:
    """For each stack: how many frames it shares with the one before, how many follow, those frames, its weights."""
    numbers: list[int] = []
    previous: tuple[int, ...] = ()
    for path, weights in rows:
        shared = 0
        for mine, theirs in zip(path, previous, strict=False):
            if mine != theirs:
                break
            shared += 1
        numbers += (shared, len(path) - shared, *path[shared:], *weights)
        previous = path
    return numbers
