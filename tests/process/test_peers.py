"""The other end of each kind of connection."""

import os
import socket

from dotnet_bpf.process.peers import other_ends


def link(descriptor):
    return os.readlink(f"/proc/self/fd/{descriptor if isinstance(descriptor, int) else descriptor.fileno()}")


def test_a_unix_socket_and_a_loopback_connection_lead_to_their_peers_and_a_listener_to_none():
    near, far = socket.socketpair()
    with (
        near,
        far,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        server.accept()[0] as served,
    ):
        for ours, theirs in ((near, [far]), (client, [served]), (server, [])):
            assert other_ends(os.getpid(), [link(ours)]) == set(map(link, theirs))


def test_a_pipe_is_its_own_other_end_and_a_file_has_none():
    assert other_ends(os.getpid(), ["pipe:[7]", "/tmp/log"]) == {"pipe:[7]"}
