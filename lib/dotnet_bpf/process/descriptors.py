"""What a process's descriptors lead to, in words."""

from __future__ import annotations

import os
from collections import Counter
from functools import cached_property

from dotnet_bpf.process.live import Process
from dotnet_bpf.process.sockets import TcpSocket, tcp_sockets

CLIENTS = "from clients of port "
SILENT = "which has never sent anything"
_STANDARD = ("standard input", "standard output", "standard error")


class Descriptors:
    """A process's descriptors at one moment."""

    def __init__(self, process: Process) -> None:
        self._links = process.descriptors()
        self._pid = process.pid

    @cached_property
    def sockets(self) -> dict[str, TcpSocket]:
        """Its own TCP sockets, by their links."""
        own = set(self._links.values())
        return {link: each for each in tcp_sockets(self._pid) if (link := f"socket:[{each.inode}]") in own}

    def describe(self, number: int) -> str:
        """Such as "standard output, a pipe"."""
        link = self._links.get(number, "")
        kind = link if link.startswith("/") else self._kind(link, "a {}")
        # The runtime writes to a copy of a standard descriptor.
        standard = (name for at, name in enumerate(_STANDARD) if link and self._links.get(at) == link)
        tcp = self.sockets.get(link) if link.startswith("socket:") else None
        is_silent = tcp and tcp.received == 0 and tcp.port not in self._listening
        return ", ".join([*list(standard)[:1], kind, *([SILENT] if is_silent else [])])

    def socket(self, number: int) -> TcpSocket | None:
        return self.sockets.get(self._links.get(number, ""))

    def by_kind(self) -> Counter[str]:
        """Sockets go by their peer, and files by their folder."""
        links = self._links.values()
        return Counter(
            f"files in {os.path.dirname(it)}" if it.startswith("/") else self._kind(it, "{}s") for it in links
        )

    @cached_property
    def _listening(self) -> set[int]:
        return {each.port for each in self.sockets.values() if each.state == "listening"}

    def _kind(self, link: str, noun: str) -> str:
        if not link.startswith("socket:") or not (tcp := self.sockets.get(link)):
            return noun.format(link.removeprefix("anon_inode:").strip("[]").partition(":")[0] or "descriptor")
        if tcp.state == "listening":
            return noun.format("listening socket")
        side = f"{CLIENTS}{tcp.port}" if tcp.port in self._listening else f"to {tcp.peer}:{tcp.peer_port}"
        return f"{noun.format('socket')} {side}" + ("" if tcp.state == "established" else f" ({tcp.state})")
