"""The routes of a web service."""

from __future__ import annotations

from typing import NamedTuple

NO_ROUTE = "[no route]"  # the template of a request that matched no endpoint
NO_REQUEST = "no request"  # the label of a sample that could not be traced to one
OTHER_PATHS = "[other paths]"  # the template of the requests with no route whose paths are too many
# By number.
GRPC_STATUSES = """OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
    RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS
    UNAUTHENTICATED""".split()  # noqa: SIM905
GRPC_SERVER_ERRORS = {"UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"}


class Route(NamedTuple):
    method: str
    template: str

    def __str__(self) -> str:
        return f"{self.method} {self.template}".lstrip()


UNKNOWN_ROUTE = Route("", "[unknown]")
