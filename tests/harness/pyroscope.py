"""A loopback server in Pyroscope's place, since no package has the real one."""

import http.server
import queue
import threading
import urllib.parse
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict
    body: bytes


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        url, server = urllib.parse.urlsplit(self.path), self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.put(Request(url.path, dict(urllib.parse.parse_qsl(url.query)), dict(self.headers), body))
        server.answering.wait()
        self.send_response(server.statuses.pop(0) if server.statuses else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Ingest(http.server.ThreadingHTTPServer):
    """Answers with `statuses`, and then with 200. It holds its answers while `answering` is clear."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.statuses = list(statuses)
        self.requests = queue.Queue()
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def next(self):
        return self.requests.get(timeout=60)

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()
