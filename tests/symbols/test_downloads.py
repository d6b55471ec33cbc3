"""Debug files from servers. Every address here is that of the test's own server."""

import socket
from pathlib import Path

import pytest

from dotnet_bpf.errors import UsageError
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.symbols.native import downloads
from dotnet_bpf.symbols.native.downloads import Downloads
from harness import dotnet
from harness.symbol_server import symbol_server

BUILD_ID = "0123456789abcdef"


def library(build_id=BUILD_ID):
    return dotnet.compile_c("backtrace.c", "-shared", "-fPIC", "-g", f"-Wl,--build-id=0x{build_id}").read_bytes()


@pytest.fixture
def server(tmp_path, monkeypatch):
    with symbol_server(tmp_path) as server:
        for name in ("XDG_CACHE_HOME", "no_proxy"):
            monkeypatch.setenv(name, server.environment[name])
        server.said = []
        server.downloads = Downloads(server.environment, server.said.append)
        yield server


def fetch(fetcher, name="libx.so", build_id=BUILD_ID):
    """The file's content, or else the warnings."""
    warnings = []
    if file := fetcher.open(f"/app/{name}", Elf(library(build_id)), warnings.append):
        with file:
            file.seek(0)
            return file.read()
    return " ".join(warning.text for warning in warnings)


def test_the_runtimes_file_comes_from_the_symbol_server_under_a_padded_key(server):
    key = BUILD_ID.ljust(40, "0")
    server.files[key] = library()
    assert fetch(server.downloads, "libcoreclr.so") == library()
    assert server.requests == [f"/symbols/_.debug/elf-buildid-sym-{key}/_.debug", f"/store/{key}"]
    assert server.said[0].startswith("Downloading the symbols of libcoreclr.so from 127.0.0.1:")


def test_another_library_is_asked_for_only_at_debuginfod_and_only_once(server):
    server.files[BUILD_ID] = library()
    assert fetch(server.downloads) == fetch(Downloads(server.environment, print)) == library()
    assert server.requests == [f"/{each}/buildid/{BUILD_ID}/debuginfo" for each in ("empty", "debuginfod")]


def test_a_damaged_entry_of_the_cache_is_fetched_again(server):
    server.files[BUILD_ID] = library()
    fetch(server.downloads)
    (entry,) = Path(server.environment["XDG_CACHE_HOME"]).glob("**/debug-*")
    entry.write_bytes(entry.read_bytes()[:1000])
    assert fetch(server.downloads) == entry.read_bytes() == library()


@pytest.mark.parametrize(
    ("content", "missing_bytes", "cause"),
    [
        (lambda: None, 0, "has none"),
        (lambda: 503, 0, "answered HTTP 503"),
        (lambda: b"<html>Sign in</html>", 0, "not an ELF file"),
        (lambda: library("ff" * 8), 0, "belongs to another build"),
        (library, 10, "cut short"),
        (library, 1 << 40, "larger than 400 MiB"),
    ],
)
def test_a_bad_answer_is_a_warning_and_is_neither_kept_nor_asked_for_again(server, content, missing_bytes, cause):
    server.files[BUILD_ID], server.missing_bytes = content(), missing_bytes
    assert cause in fetch(server.downloads)
    assert cause in fetch(server.downloads)
    assert len(server.requests) == 2
    assert not list(Path(server.environment["XDG_CACHE_HOME"]).glob("**/debug-*"))


def test_a_redirect_to_a_file_is_not_followed(server, tmp_path):
    (tmp_path / "x").write_bytes(library())
    server.files[BUILD_ID.ljust(40, "0")], server.redirect = library(), (tmp_path / "x").as_uri()
    assert "answered HTTP 302" in fetch(server.downloads, "libclrjit.so")


def test_a_silent_server_is_waited_for_once(server, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        fetcher = Downloads(server.environment | urls, print)
        assert all("does not answer" in fetch(fetcher, build_id=each) for each in (BUILD_ID, "ff" * 8))
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


@pytest.mark.parametrize("url", ["file:///tmp", "127.0.0.1", "http://127.0.0.1:x", "http://me:secret@127.0.0.1"])
def test_an_address_that_is_not_plain_http_is_refused(server, url):
    with pytest.raises(UsageError, match="DEBUGINFOD_URLS"):
        Downloads(server.environment | {"DEBUGINFOD_URLS": url}, print)
