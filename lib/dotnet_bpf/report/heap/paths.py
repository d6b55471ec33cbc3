"""Root paths as lines to read: with their fields, and without the steps that tell nothing."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dotnet_bpf.report.heap.names import shown_type
from dotnet_bpf.report.text import printable

CONTAINER = "[dependency injection container]"

_MIN_SHARED_LINES = 3  # a shorter start is quicker to read again than to look up
_COLLECTION = re.compile(r"System\.Collections\.")
_COLLECTION_PART = re.compile(r"System\.Collections\.[\w.]*(?:\+|Node<|Segment<)")
_INJECTION = "Microsoft.Extensions.DependencyInjection."
_SCOPE = ".ServiceProviderEngineScope"


class _Step(NamedTuple):
    name: str
    field: str  # that holds the next step


class PathPrinter:
    """Prints the paths of one report in turn. A start that the path before had too is not repeated."""

    def __init__(self) -> None:
        self._previous: list[str] = []

    def section(self, title: str, names: Sequence[str], fields: Sequence[str]) -> str:
        lines, previous = path_lines(names, fields), self._previous
        self._previous = lines
        pairs = zip(lines[:-1], previous, strict=False)  # the last line always shows
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        if shared >= _MIN_SHARED_LINES:
            lines = [f"(the first {shared} lines of the path above)", *lines[shared:]]
        return "\n".join([printable(title), f"    {lines[0]}", *(f"    -> {line}" for line in lines[1:])])


def path_lines(names: Sequence[str], fields: Sequence[str]) -> list[str]:
    root, *steps = map(_Step, names, fields or [""] * len(names))
    steps = list(_fold_collections(_fold_delegates(_fold_container(steps))))
    pairs = itertools.pairwise([root, *steps])
    steps = [
        step for above, step in pairs if not (above.name == CONTAINER and above.field and _COLLECTION.match(step.name))
    ]
    return [printable(root.name), *(printable(_line(step)) for step in steps)]


def _line(step: _Step) -> str:
    name = shown_type(step.name)
    field = step.field.removeprefix("StateMachine").removeprefix(".") if name != step.name else step.field
    return f"{name} {field if field.startswith('[') else f'.{field}'}" if field else name


def _fold_container(steps: Sequence[_Step]) -> list[_Step]:
    """Its scopes, call sites and caches become one step, with the collections and delegates between them."""
    folded: list[_Step] = []
    container = None  # its place, while only the framework's types have followed it
    for step in steps:
        if step.name.startswith(_INJECTION):
            container = len(folded) if container is None else container
            # A scope's list of what it must dispose of is a well-known leak, so that field shows.
            folded[container:] = [_Step(CONTAINER, step.field if step.name.endswith(_SCOPE) else "")]
        else:
            container = container if step.name.startswith("System.") else None
            folded.append(step)
    return folded


def _fold_delegates(steps: Sequence[_Step]) -> list[_Step]:
    """An event with several handlers is a delegate that holds an array of others."""
    folded: list[_Step] = []
    for step in steps:
        if folded[-2:] == [_Step(step.name, "_invocationList"), _Step("System.Object[]", "")]:
            del folded[-2:]
        folded.append(step)
    return folded


def _fold_collections(steps: Sequence[_Step]) -> Iterator[_Step]:
    """A collection stands for its own arrays and nodes."""
    in_collection = may_have_array = False
    for step in steps:
        is_array = step.name.endswith("]") and not step.name.startswith("[")
        if in_collection and (_COLLECTION_PART.match(step.name) or (is_array and may_have_array)):
            may_have_array = not is_array and "Node<" not in step.name
        else:
            in_collection = may_have_array = not is_array and bool(_COLLECTION.match(step.name))
            yield step._replace(field="") if in_collection else step
