"""Pyroscope's `POST /ingest`."""

from __future__ import annotations

import json
import os
import re
import time
import urllib.parse
from collections.abc import Mapping
from typing import NamedTuple

from dotnet_bpf.errors import UsageError
from dotnet_bpf.model import Profile, Recording
from dotnet_bpf.report.pprof import writer as pprof
from dotnet_bpf.report.style import Style

TIMEOUT_SECONDS = 10
_BUSY = (429, 502, 503)  # the profile was not taken, so sending it again cannot count it twice


class Upload(NamedTuple):
    query: str
    content_type: str
    body: bytes


class Failure(NamedTuple):
    cause: str
    retry: bool


class Server:
    """The label `service_name` names the application, which is otherwise the process's name."""

    def __init__(self, url: str, labels: Mapping[str, str], headers: Mapping[str, str]) -> None:
        parts = _split(url)
        path = parts.path.rstrip("/").removesuffix("/ingest") + "/ingest"
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"  # with no password
        self._query = dict(urllib.parse.parse_qsl(parts.query))
        self._labels = labels
        self._headers = {"User-Agent": "dotnet-bpf", **_authorization(parts), **headers}

    def prepare(self, profile: Profile) -> Upload:
        recording = profile.recording
        start_ns = recording.start_ns or time.time_ns() - recording.duration_ns
        start, end = start_ns // 10**9, (start_ns + recording.duration_ns) // 10**9
        query = {"name": self._series(recording), "spyName": "dotnet-bpf", **self._query}
        query |= {"from": str(start), "until": str(max(end, start + 1)), "format": "pprof"}
        body, name = pprof.write(profile, Style()), pprof.sample_type(recording)
        if pprof.is_cpu_time(recording) or name == "alloc_space":
            return Upload(urllib.parse.urlencode(query), "application/octet-stream", body)
        # The server has to be told about any other type of sample.
        config = {name: {"units": recording.unit.value, "aggregation": "sum", "display-name": recording.event}}
        form = _multipart({"profile": body, "sample_type_config": json.dumps(config).encode()})
        return Upload(urllib.parse.urlencode(query), *form)

    def send(self, upload: Upload) -> Failure | None:
        import http.client
        import urllib.error
        import urllib.request as web

        opener = web.OpenerDirector()  # with no redirects, which would turn the POST into a GET and lose the body
        for handler in (web.ProxyHandler, web.HTTPHandler, web.HTTPSHandler, web.UnknownHandler):
            opener.add_handler(handler())
        headers = {**self._headers, "Content-Type": upload.content_type}
        request = web.Request(f"{self.address}?{upload.query}", upload.body, headers)
        try:
            with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
                if 200 <= reply.status < 300:
                    return None
                explanation = " ".join(reply.read(200).decode(errors="replace").split())
                return Failure(f"HTTP {reply.status} {explanation or reply.reason}", reply.status in _BUSY)
        except urllib.error.URLError as error:  # the request did not get there
            return Failure(str(getattr(error.reason, "strerror", None) or error.reason), retry=True)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return Failure(f"no proper answer ({error})", retry=False)

    def _series(self, recording: Recording) -> str:
        labels = {"event": recording.event, "host": os.uname().nodename, **self._labels}
        application = re.sub(r"[^A-Za-z0-9_.-]", "_", labels.pop("service_name", recording.process) or "dotnet")
        pairs = (f"{key}={re.sub(r'[{},=]', '_', value)}" for key, value in labels.items() if value)
        return f"{application}{{{','.join(pairs)}}}"


def _split(url: str) -> urllib.parse.SplitResult:
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", url):
            return parts
    except ValueError:  # a bad port or bracket
        pass
    raise UsageError("--push needs the server's URL, such as http://localhost:4040")


def _authorization(parts: urllib.parse.SplitResult) -> dict[str, str]:
    import base64

    if parts.username is None:
        return {}
    secret = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return {"Authorization": f"Basic {base64.b64encode(secret).decode()}"}


def _multipart(files: Mapping[str, bytes]) -> tuple[str, bytes]:
    boundary = os.urandom(16).hex()
    head = '--{0}\r\nContent-Disposition: form-data; name="{1}"; filename="{1}"\r\n\r\n'
    body = b"".join(head.format(boundary, name).encode() + data + b"\r\n" for name, data in files.items())
    return f"multipart/form-data; boundary={boundary}", body + f"--{boundary}--\r\n".encode()
