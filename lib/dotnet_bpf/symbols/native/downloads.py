"""Debug files from Microsoft's symbol server and from debuginfod servers, by build id."""

from __future__ import annotations

import contextlib
import http.client
import posixpath
import re
import tempfile
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import IO, BinaryIO

from dotnet_bpf import cache
from dotnet_bpf.errors import FormatError, UsageError
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.model import Diagnostic, Unit, WarningCode
from dotnet_bpf.model.units import amount

SERVER_VARIABLE, DEBUGINFOD_VARIABLE = "DOTNET_BPF_SYMBOL_SERVER", "DEBUGINFOD_URLS"
MICROSOFT = "https://msdl.microsoft.com/download/symbols"
MAX_BYTES = 400 << 20
TIMEOUT_SECONDS = 30

_RUNTIME_FILE = r"(lib(coreclr|clrjit|clrgc\w*|hostfxr|hostpolicy)\.so|(lib)?System\.[\w.]*Native[\w.]*\.so|dotnet)"
_CACHE_KIND = "debug-1"
_KEY_DIGITS, _MAX_BUILD_ID_DIGITS = 40, 128
_CHUNK_BYTES = 1 << 20
_PROGRESS_SECONDS = 2.0


class Downloads:
    """The fetcher of a whole run. It asks for each file once, and gives up on a server that does not answer."""

    def __init__(self, environment: Mapping[str, str], say: Callable[[str], None]) -> None:
        self._symbol_server = _checked(environment.get(SERVER_VARIABLE) or MICROSOFT, SERVER_VARIABLE)
        words = environment.get(DEBUGINFOD_VARIABLE, "").split()
        self._debuginfod = [_checked(word, DEBUGINFOD_VARIABLE) for word in words if not word.startswith("ima:")]
        self._say = say
        self._silent: dict[str, str] = {}  # why, by server
        self._failures: dict[str, list[str]] = {}  # by build id
        self._lock = threading.Lock()

    def open(self, path: str, elf: Elf, warn: Callable[[Diagnostic], None]) -> BinaryIO | None:
        """The library's debug file, from the cache if it was fetched before."""
        name, build_id = posixpath.basename(path), elf.build_id
        if not 0 < len(build_id) <= _MAX_BUILD_ID_DIGITS:
            return None
        with self._lock:
            file = _cached(build_id)
            if file is None and build_id not in self._failures:
                file = self._fetch(name, elf)
        if file is None and (reasons := self._failures[build_id]):
            warn(Diagnostic(WarningCode.MISSING_FILE, f"no symbols for {name}: {'; '.join(reasons)}.", path=path))
        return file

    def _sources(self, name: str, elf: Elf) -> Iterator[tuple[str, str]]:
        """Microsoft is told of no other file than its own. A distribution's build of the runtime is with the rest."""
        if re.fullmatch(_RUNTIME_FILE, name) or elf.symbol("DotNetRuntimeInfo") is not None:
            yield self._symbol_server, f"_.debug/elf-buildid-sym-{elf.build_id.ljust(_KEY_DIGITS, '0')}/_.debug"
        yield from ((server, f"buildid/{elf.build_id}/debuginfo") for server in self._debuginfod)

    def _fetch(self, name: str, elf: Elf) -> BinaryIO | None:
        reasons = []
        for server, key in self._sources(name, elf):
            host = urllib.parse.urlsplit(server).netloc
            if server in self._silent:
                reasons.append(f"{host} {self._silent[server]}")
                continue
            with contextlib.ExitStack() as unless_kept:
                try:
                    folder = cache.location() if cache.is_usable() else None  # /tmp may be in memory
                    file = unless_kept.enter_context(tempfile.TemporaryFile(dir=folder))
                    self._download(f"{server}/{key}", f"the symbols of {name} from {host}", file)
                    _verify(file, elf.build_id)
                except urllib.error.HTTPError as error:
                    error.close()
                    reasons.append(f"{host} " + ("has none" if error.code == 404 else f"answered HTTP {error.code}"))
                except (urllib.error.URLError, TimeoutError) as error:
                    cause = getattr(error, "reason", error)
                    self._silent[server] = f"does not answer ({getattr(cause, 'strerror', None) or cause})"
                    reasons.append(f"{host} {self._silent[server]}")
                except (FormatError, OSError, ValueError, http.client.HTTPException) as error:
                    reasons.append(f"the file from {host} cannot be used ({error})")
                else:
                    cache.store_file(_CACHE_KIND, elf.build_id, file)
                    unless_kept.pop_all()
                    return file
        self._failures[elf.build_id] = reasons
        return None

    def _download(self, url: str, what: str, file: BinaryIO) -> None:
        request = urllib.request.Request(url, headers={"User-Agent": "dotnet-bpf"})
        with _opener().open(request, timeout=TIMEOUT_SECONDS) as reply:
            size, said_at = reply.length, time.monotonic()
            of_size = f" of {amount(size, Unit.BYTES)}" if size else ""
            self._say(f"Downloading {what}" + (f" ({amount(size, Unit.BYTES)})." if size else "."))
            while max(size or 0, file.tell()) <= MAX_BYTES and (chunk := reply.read1(_CHUNK_BYTES)):
                file.write(chunk)
                if time.monotonic() > said_at + _PROGRESS_SECONDS:
                    self._say(f"  {amount(file.tell(), Unit.BYTES)}{of_size}")
                    said_at = time.monotonic()
        if max(size or 0, file.tell()) > MAX_BYTES:
            raise FormatError(f"it is larger than {MAX_BYTES >> 20} MiB")
        if file.tell() < (size or 0):
            raise FormatError("it was cut short")
        file.flush()


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Microsoft's server sends its clients on to a store of files."""

    def redirect_request(
        self,
        req: urllib.request.Request,
        fp: IO[bytes],
        code: int,
        msg: str,
        headers: http.client.HTTPMessage,
        newurl: str,
    ) -> urllib.request.Request | None:
        is_safe = urllib.parse.urlsplit(newurl).scheme in ("https", req.type)
        return super().redirect_request(req, fp, code, msg, headers, newurl) if is_safe else None


def _opener() -> urllib.request.OpenerDirector:
    """The usual one would also speak FTP and open files."""
    web, opener = urllib.request, urllib.request.OpenerDirector()
    errors = web.HTTPErrorProcessor, web.HTTPDefaultErrorHandler, web.UnknownHandler
    for handler in (web.ProxyHandler, web.HTTPHandler, web.HTTPSHandler, _Redirects, *errors):
        opener.add_handler(handler())
    return opener


def _cached(build_id: str) -> BinaryIO | None:
    if file := cache.open_file(_CACHE_KIND, build_id):
        with contextlib.suppress(FormatError, OSError):
            _verify(file, build_id)
            return file
        file.close()
    return None


def _verify(file: BinaryIO, build_id: str) -> None:
    elf = Elf(FileSource(file.fileno()))
    if not (elf.section(".symtab") or elf.section(".debug_line")):
        raise FormatError("it has no symbols")
    if elf.build_id != build_id:
        raise FormatError("it belongs to another build")


def _checked(url: str, variable: str) -> str:
    with contextlib.suppress(ValueError):  # a bad port or bracket
        parts = urllib.parse.urlsplit(url)
        is_plain = re.fullmatch(r"[!-~]+", url) and not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_plain:
            return url.rstrip("/")
    raise UsageError(f"--download-symbols takes only plain http and https addresses, and {variable} holds another")
