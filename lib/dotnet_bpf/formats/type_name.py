"""The names of types and fields in the runtime's events, as C# would spell them."""

from __future__ import annotations

import re

_TOKENS = re.compile(r"`\d+|\[[,*]*\]|[][]")
# The compiler's fields for a property, a primary constructor's parameter, a local that outlives an await, and `this`.
_MADE_UP_FIELD = re.compile(r"<([^<>]+)>(?:k__BackingField|i__Field|P|5__\d+)|<>[34]__(?=[^\W\d])")


def readable_field(name: str) -> str:
    """<Total>k__BackingField becomes Total."""
    return _MADE_UP_FIELD.sub(r"\1", name)


def readable_type(name: str) -> str:
    """List`1[Demo.Order[]][,] becomes List<Demo.Order[]>[,]."""
    return _TOKENS.sub(lambda found: "" if found[0][0] == "`" else {"[": "<", "]": ">"}.get(found[0], found[0]), name)
