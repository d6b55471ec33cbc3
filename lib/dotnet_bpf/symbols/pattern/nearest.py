"""The names that a user may have meant."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from dotnet_bpf.formats.fsharp import parse_closure

_SHORTLIST = 25
_LEAST_LIKENESS = 0.6


def nearest_names(typed: str, qualified_names: Iterable[str], count: int) -> list[str]:
    """The best first. A typing mistake usually spares either the type's name or the method's."""
    import difflib

    def likeness(one: str, other: str) -> float:
        return difflib.SequenceMatcher(None, one, other).ratio()

    def closest(word: str, index: dict[str, list[str]]) -> set[str]:
        words = difflib.get_close_matches(word, index, _SHORTLIST, _LEAST_LIKENESS) if word else []
        return {name for close in words for name in index[close]}

    by_type, by_method = defaultdict(list), defaultdict(list)
    for name in qualified_names:
        owner, method = _short_names(name)
        by_type[owner].append(name)
        by_method[method].append(name)
    wanted_type, wanted_method = _short_names(typed if "::" in typed else "::".join(typed.rsplit(".", 1)))

    def score(name: str) -> float:
        owner, method = _short_names(name)
        return likeness(wanted_method, method) + (likeness(wanted_type, owner) if wanted_type else 0)

    candidates = closest(wanted_method, by_method) | closest(wanted_type, by_type)
    candidates.update(by_type.get(wanted_method, ()))  # only a type was named
    return sorted(candidates, key=lambda name: (-score(name), len(name), name))[:count]


def closures_shown_as(typed: str, qualified_names: Collection[str]) -> list[str]:
    """Of one assembly's methods, the F# closures that may be shown as `Orders::price.lambda@24`, likeliest first."""
    shown, _, line = typed.rpartition("@")
    words, owner = set(re.findall(r"\w+", shown)), re.split(r"[.+]", shown.rpartition("::")[0])[-1]
    if not shown or not any(owner in name for name in qualified_names):  # each large library has that line too
        return []
    closures = ((name, parse_closure(name)) for name in qualified_names if f"@{line}" in name)
    found = [name for name, it in closures if it and str(it.line) == line and not it.method.startswith(".")]
    return sorted(found, key=lambda name: (-len(words.intersection(re.findall(r"\w+", name))), name))


def _short_names(qualified_name: str) -> tuple[str, str]:
    owner, _, method = qualified_name.lower().replace("*", "").rpartition("::")
    return owner[max(owner.rfind("."), owner.rfind("+")) + 1 :].partition("`")[0], method
