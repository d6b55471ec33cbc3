"""A mock of SQL Server. It lets anybody log in, and answers each statement with no rows."""

import contextlib
import socketserver
import struct
import threading

_REPLY, _TRANSACTION, _LOGIN, _PRELOGIN = 4, 14, 16, 18
_BEGIN, _COMMIT = 5, 7
_DONE = struct.pack("<BHHQ", 0xFD, 0, 0, 0)


def _token(kind, body):
    return struct.pack("<BH", kind, len(body)) + body


def _answer(kind, message):
    if kind == _PRELOGIN:  # its version, and that it has no encryption
        return struct.pack(">BHHBHHB", 0, 11, 6, 1, 17, 1, 0xFF) + bytes([16, 0, 0, 0, 0, 0, 2])
    if kind == _LOGIN:
        collation = _token(0xE3, b"\x07\x05\x09\x04\xd0\x00\x34\x00")
        return collation + _token(0xAD, b"\x01\x74\x00\x00\x04\x01m\x00\x10\x00\x00\x00") + _DONE
    if kind == _TRANSACTION:
        request, number = message[int.from_bytes(message[:4], "little")], b"\x08" + bytes(range(1, 9))
        return (
            _token(
                0xE3, b"\x08" + number + b"\0" if request == _BEGIN else bytes([9 + (request != _COMMIT), 0]) + number
            )
            + _DONE
        )
    return _DONE


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        message = b""
        with contextlib.suppress(ConnectionError):
            while header := self.rfile.read(8):
                kind, status, size = struct.unpack(">BBH4x", header)
                message += self.rfile.read(size - 8)
                if status & 1:
                    answer, message = _answer(kind, message), b""
                    self.wfile.write(struct.pack(">BBHHBB", _REPLY, 1, 8 + len(answer), 0, 1, 0) + answer)


@contextlib.contextmanager
def mock_sql_server():
    """Gives a connection string."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Session) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"Server=tcp:127.0.0.1,{server.server_address[1]};User ID=shop;Password=none;Encrypt=false"
        finally:
            server.shutdown()
