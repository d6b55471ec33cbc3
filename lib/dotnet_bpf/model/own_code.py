"""What the user says of whose code an assembly is."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple


class OwnPatterns(NamedTuple):
    """The patterns of --app and --library in the order given, each with whether it names the application."""

    rules: tuple[tuple[str, bool], ...] = ()

    def is_own(self, *names: str) -> bool | None:
        """What the last pattern that matches one of the names says. None if none matches."""
        for pattern, is_own in reversed(self.rules):
            wanted = pattern.lower().removesuffix(".dll")
            if any(fnmatchcase(name.lower(), wanted) for name in names):
                return is_own
        return None
