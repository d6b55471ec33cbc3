"""The routes of a web service."""

from __future__ import annotations

from typing import NamedTuple

NO_ROUTE = "[no route]"  # the template of a request that matched no endpoint
NO_REQUEST = "no request"  # the label of a sample that could not be traced to one


class Route(NamedTuple):
    method: str
    template: str

    def __str__(self) -> str:
        return f"{self.method} {self.template}".lstrip()


UNKNOWN_ROUTE = Route("", "[unknown]")
