"""The other ends of a process's sockets and pipes."""

from __future__ import annotations

import contextlib
import socket
import struct
from collections.abc import Collection

from dotnet_bpf.process.sockets import ask_sock_diag, tcp_sockets

_REQUEST = struct.Struct("=B3xI4xI8x")  # unix_diag_req: the family, the states and what to show
_SOCKET = struct.Struct("=4xI12xI")  # unix_diag_msg's inode, and its first attribute's value, which is the peer's
_ALL_STATES, _SHOW_PEER, _PEER = 0xFFFFFFFF, 4, 2
_ATTRIBUTE_KIND = slice(18, 20)


def other_ends(pid: int, links: Collection[str]) -> set[str]:
    """The descriptors' links, such as `socket:[7]`, by which a process on this machine is at the other end of these."""
    found = {link for link in links if link.startswith("pipe:")}
    if inodes := {int(link[8:-1]) for link in links if link.startswith("socket:[")}:
        found |= {f"socket:[{peer}]" for inode, peer in (*_unix_pairs(pid), *_tcp_pairs(pid)) if inode in inodes}
    return found


def _unix_pairs(pid: int) -> list[tuple[int, int]]:
    with contextlib.suppress(OSError):
        messages = ask_sock_diag(pid, [_REQUEST.pack(socket.AF_UNIX, _ALL_STATES, _SHOW_PEER)])
        connected = (each for each in messages if int.from_bytes(each[_ATTRIBUTE_KIND], "little") == _PEER)
        return [_SOCKET.unpack_from(each) for each in connected]
    return []


def _tcp_pairs(pid: int) -> list[tuple[int, int]]:
    by_ports = {(each.port, each.peer_port): each.inode for each in tcp_sockets(pid) if each.peer_port}
    return [(inode, by_ports[theirs, ours]) for (ours, theirs), inode in by_ports.items() if (theirs, ours) in by_ports]
