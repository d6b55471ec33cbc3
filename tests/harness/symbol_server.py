"""A loopback server in the place of Microsoft's symbol server, and of debuginfod."""

import contextlib
import http.server
import os
import re
import threading

_ROUTES = r"/symbols/_\.debug/elf-buildid-sym-([0-9a-f]{40})/_\.debug|/debuginfod/buildid/([0-9a-f]+)/debuginfo"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        asked = re.fullmatch(_ROUTES, self.path)
        if asked and asked[1] in server.files:  # as Microsoft's does, it sends the client on
            self._head(302, {"Location": server.redirect or f"/store/{asked[1]}"})
            return
        content = server.files.get(asked[2] if asked else self.path.removeprefix("/store/"))
        if content is None or isinstance(content, int):
            self._head(content or 404, {})
        else:
            self._head(200, {"Content-Length": len(content) + server.missing_bytes})
            with contextlib.suppress(OSError):
                self.wfile.write(content)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def symbol_server(cache):
    """Its `files` are contents, or else HTTP statuses, by build id. Its `environment` leads to no other server."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests, server.missing_bytes, server.redirect = {}, [], 0, ""
        url = f"http://127.0.0.1:{server.server_port}"
        server.environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        server.environment |= {
            "DOTNET_BPF_SYMBOL_SERVER": f"{url}/symbols",
            "DEBUGINFOD_URLS": f"ima:ignore {url}/empty/ {url}/debuginfod/",
            "XDG_CACHE_HOME": str(cache),
            "no_proxy": "*",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
