"""A process's TCP sockets, as the kernel's sock_diag tells them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, takewhile
from typing import NamedTuple

_NEW_NETWORK = 0x40000000
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_ERROR, _DONE, _TCP_INFO = 2, 3, 2
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBBxI48x")
_SOCKET = struct.Struct("=BB2x2s2s16s16s12x16xI")  # inet_diag_msg
_ATTRIBUTE = struct.Struct("=HH")
_TRAFFIC = struct.Struct("=44xI4xI72xQ")  # tcp_info's tcpi_last_data_sent, tcpi_last_data_recv and tcpi_bytes_received
_STATES = {1: "established", 2: "connecting", 8: "closed by the peer", 10: "listening"}
_TIME_WAIT, _LISTENING = 6, "0A"


class TcpSocket(NamedTuple):
    inode: int  # 0 until a connection is accepted
    state: str
    port: int
    peer: str
    peer_port: int
    quiet_seconds: float  # since it last received data
    received: int | None  # bytes
    unsent_seconds: float = 0  # since it last sent data


def socket_beside(pid: int, *arguments: int) -> socket.socket:
    """A new socket in the process's network namespace, where it stays. Raises OSError."""

    def make() -> socket.socket:
        with open(f"/proc/{pid}/ns/net", "rb") as namespace:
            foreign = not os.path.samestat(os.fstat(namespace.fileno()), os.stat("/proc/thread-self/ns/net"))
            if foreign and ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _NEW_NETWORK):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket(*arguments)

    with ThreadPoolExecutor(1) as thread:  # which alone changes its namespace
        return thread.submit(make).result()


def tcp_sockets(pid: int) -> list[TcpSocket]:
    """All of its network namespace. It is empty if that cannot be entered, or the kernel has no sock_diag."""
    wanted = socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, 0xFFF & ~(1 << _TIME_WAIT)
    requests = [_REQUEST.pack(family, *wanted) for family in (socket.AF_INET, socket.AF_INET6)]
    with contextlib.suppress(OSError):
        return list(map(_parse, ask_sock_diag(pid, requests)))
    return []


def ask_sock_diag(pid: int, requests: Iterable[bytes]) -> Iterator[bytes]:
    """A message for each socket of its network namespace that a request asks for. Raises OSError."""
    with socket_beside(pid, socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as link:
        for request in requests:
            link.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
            yield from _messages(link)


def _messages(link: socket.socket) -> Iterator[bytes]:
    while True:
        data, at = link.recv(1 << 16), 0
        while at < len(data):
            size, kind, *_ = _HEADER.unpack_from(data, at)
            if kind in (_ERROR, _DONE):
                return
            yield data[at + _HEADER.size : at + size]
            at += size + 3 & ~3


def _parse(message: bytes) -> TcpSocket:
    family, state, port, peer_port, _, peer, inode = _SOCKET.unpack_from(message)
    at, unsent_ms, quiet_ms, received = _SOCKET.size, 0, 0, None
    while at < len(message):
        size, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _TCP_INFO and size >= _ATTRIBUTE.size + _TRAFFIC.size:
            unsent_ms, quiet_ms, received = _TRAFFIC.unpack_from(message, at + _ATTRIBUTE.size)
        at += max(size, _ATTRIBUTE.size) + 3 & ~3
    name = host_name(peer[:4] if family == socket.AF_INET else peer)
    ports = int.from_bytes(port, "big"), int.from_bytes(peer_port, "big")
    traffic = quiet_ms / 1000, received, unsent_ms / 1000
    return TcpSocket(inode, _STATES.get(state, "closed"), ports[0], name, ports[1], *traffic)


def host_name(address: bytes) -> str:
    """An address of either family, as it stands before a port."""
    host = socket.inet_ntop(socket.AF_INET6 if address[4:] else socket.AF_INET, address).removeprefix("::ffff:")
    return f"[{host}]" if ":" in host else host


def listeners(pid: int) -> Iterator[tuple[int, int]]:
    """The port and the inode of each TCP socket that listens in its network namespace. That needs no privilege."""
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/net/{table}") as lines:
            # They come first, and a busy host's other rows take long to make.
            for row in takewhile(lambda row: row[3] == _LISTENING, map(str.split, islice(lines, 1, None))):
                yield int(row[1].rpartition(":")[2], 16), int(row[9])
