"""The names of types in the runtime's events, as C# would spell them."""

from __future__ import annotations

import re

_TOKENS = re.compile(r"`\d+|\[[,*]*\]|[][]")


def readable_type(name: str) -> str:
    """List`1[Demo.Order[]][,] becomes List<Demo.Order[]>[,]."""
    return _TOKENS.sub(lambda found: "" if found[0][0] == "`" else {"[": "<", "]": ">"}.get(found[0], found[0]), name)
