"""What a graph's frames stand for, code or a heap's types, which decides its words and its colours."""

from __future__ import annotations

import re
from typing import NamedTuple

from dotnet_bpf.analysis.async_frames import CONTINUATION, CONTINUATION_NOTE
from dotnet_bpf.analysis.categories import Category, category
from dotnet_bpf.model import Frame, FrameKind, Recording
from dotnet_bpf.report.labels import frame_label

RETAINED_MEMORY = "retained memory"  # the event of a heap's profile


class Words(NamedTuple):
    """What the page calls things."""

    item: str  # a row of the table
    own: str
    total: str
    parents: str
    introduction: str


class Subject(NamedTuple):
    """A kind of graph."""

    words: Words
    legend: dict[Category, str]
    notes: dict[str, str]  # by the name of the frame that each explains


CODE = Subject(
    Words(
        *("method", "self", "total", "callers"),
        "A frame's width is its share of the whole, and its callees are below it. Left to right is not time.",
    ),
    {each: each.name.lower() for each in Category},
    {CONTINUATION.name: CONTINUATION_NOTE},
)

HEAP = Subject(
    Words(
        *("type", "own bytes", "retained bytes", "holders"),
        "A frame is a type, as wide as the bytes that its objects there keep alive. What they hold is below it.",
    ),
    {
        Category.RUNTIME: "GC root",
        Category.APPLICATION: "application type",
        Category.FRAMEWORK: "framework type",
        Category.OTHER: "other",
    },
    {
        "[several roots]": "[several roots] holds what more than one GC root reaches, so that no one root retains it.",
        "[no root]": "[no root] holds what the runtime keeps without reporting a root, such as string literals.",
        "[...]": "[...] stands for the middle of a path that is too long to show.",
    },
)


def subject_of(recording: Recording) -> Subject:
    return HEAP if recording.event == RETAINED_MEMORY else CODE


def heap_category(frame: Frame, is_root: bool) -> Category:
    """A type has the category that its methods would have."""
    if is_root:
        return Category.RUNTIME
    return Category.OTHER if frame.name in HEAP.notes else category(frame._replace(kind=FrameKind.JIT))


def drawn_label(frame: Frame) -> str:
    return frame_label(frame) + (" [inlined]" if frame.inlined else "")


def short_labels(frame: Frame) -> list[str]:
    """What to write in a frame that is too narrow for its label, longest first."""
    label = frame_label(frame)
    if frame.kind is FrameKind.LABEL:  # a type loses its namespaces, then its arguments, then the types around it
        bare = re.sub(r"\b(?:[^\W\d]\w*\.)+(?=[^\W\d]|<)", "", label)
        plain = re.sub(r"(?<=\w)<.*>", "<…>", bare, count=1)
        shorter = [bare, plain, plain.rpartition("+")[2].removeprefix("static ")]
    else:  # a method loses its namespace and interface, then its type
        bare = re.sub(r"::(\w+\.)+I[A-Z]\w*\.", "::", re.sub(r"^(\w+\.)+(?=[^.]*::)", "", label))
        shorter = [bare, re.sub(r"^[^(]*::", "", bare)]
    return [text for text in dict.fromkeys([label, *shorter]) if text and text != drawn_label(frame)]
