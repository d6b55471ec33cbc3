"""A route as the kernel has read it from Kestrel's connection."""

from __future__ import annotations

from dotnet_bpf.abi import continuations as abi
from dotnet_bpf.model.routes import NO_ROUTE, Route

_METHODS = ("GET", "PUT", "DELETE", "POST", "HEAD", "TRACE", "PATCH", "CONNECT", "OPTIONS")  # as Kestrel numbers them


def decode_route(route: abi.Route) -> Route:
    method = _METHODS[route.method] if route.method < len(_METHODS) else "OTHER"
    if route.length == abi.NO_TEMPLATE:
        return Route(method, NO_ROUTE)
    # A controller's template has no leading slash, or has "~/".
    return Route(method, "/" + decode_text(route.template, route.length).removeprefix("~").removeprefix("/"))


def decode_text(start: bytes, length: int) -> str:
    """A managed string of this length, of which only the start may have been copied."""
    return start[: 2 * length].decode("utf-16-le", "replace") + "..." * (2 * length > len(start))
