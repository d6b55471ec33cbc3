import email
import json
import socket

import pytest

from dotnet_bpf.export import push
from dotnet_bpf.export.pyroscope import Server
from dotnet_bpf.model import Unit
from dotnet_bpf.report.pprof import writer as pprof
from dotnet_bpf.report.style import Style
from harness import programs, viewers
from harness.profiles import profile_of, shop
from harness.pyroscope import Ingest


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def run(folder, profile, *options, status=0):
    (folder / "in.pb.gz").write_bytes(pprof.write(profile, Style()))
    return programs.run("dotnet-profile", "--from", folder / "in.pb.gz", "--push", *options, status=status)


def total_seen_by_pprof(folder, body):
    (folder / "body").write_bytes(body)
    return sum(viewers.pprof_stacks(folder / "body").values())


def numbered(number):
    return profile_of({"a": 1}, start_ns=number * 10**9, period_ns=1)


def test_pprof_accepts_what_the_server_gets(tmp_path):
    with Ingest() as server:
        labels = ["--push-label", "host=web1", "--push-label", "env=prod", "--push-header", "X-Scope-OrgID: team"]
        result = run(tmp_path, shop(), server.url.replace("//", "//me:p%40ss@"), *labels)
    request = server.next()
    assert (request.path, request.query["format"]) == ("/ingest", "pprof")
    assert request.query["name"] == "Shop{event=cpu-clock,host=web1,env=prod}"
    assert (request.query["from"], request.query["until"]) == ("1700000000", "1700000010")
    assert (request.headers["Authorization"], request.headers["X-Scope-Orgid"]) == ("Basic bWU6cEBzcw==", "team")
    assert total_seen_by_pprof(tmp_path, request.body) == 1000
    assert result.stdout == "" and "Pushed 1 of 1" in result.stderr


def test_another_type_of_sample_is_described_to_the_server(tmp_path):
    with Ingest() as server:
        run(tmp_path, shop(Unit.THROWS, "exception"), f"{server.url}/ingest", "--push-label", "service_name=till")
    request = server.next()
    form = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body)
    parts = {part.get_filename(): part.get_payload(decode=True) for part in form.get_payload()}
    assert request.path == "/ingest" and request.query["name"].startswith("till{event=exception,")
    assert json.loads(parts["sample_type_config"])["exception"]["units"] == "throws"
    assert total_seen_by_pprof(tmp_path, parts["profile"]) == 1000


@pytest.mark.parametrize("status", [302, 422])
def test_a_refusal_is_reported_without_the_password(tmp_path, status):
    with Ingest(status) as server:
        result = run(tmp_path, shop(), server.url.replace("//", "//me:secret@"), status=1)
    assert f"HTTP {status}" in result.stderr and "secret" not in result.stderr
    assert server.requests.qsize() == 1


def test_a_server_that_is_down_is_reported(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run(tmp_path, shop(), f"http://127.0.0.1:{deaf.getsockname()[1]}", status=1)
    assert "Connection refused" in result.stderr and "Pushed 0 of 1" in result.stderr


def test_a_busy_server_is_tried_again_with_one_warning(monkeypatch):
    monkeypatch.setattr(push, "FIRST_RETRY_SECONDS", 0.01)
    warnings = []
    with Ingest(503, 503) as server:
        pusher = push.Pusher(Server(server.url, {}, {}), warnings.append)
        pusher.push(numbered(1))
        pusher.push(numbered(2))
        assert [server.next().query["from"] for _ in range(4)] == ["1", "1", "1", "2"]
        pusher.close()
    assert (pusher.delivered, len(warnings)) == (2, 1)


@pytest.mark.parametrize(("limit", "value", "kept"), [("PROFILES", 2, ["99", "100"]), ("BYTES", 1, ["100"])])
def test_a_stalled_server_blocks_nothing_and_the_newest_are_kept(monkeypatch, limit, value, kept):
    monkeypatch.setattr(push, f"MAX_QUEUED_{limit}", value)
    with Ingest() as server:
        server.answering.clear()
        pusher = push.Pusher(Server(server.url, {}, {}), print)
        pusher.push(numbered(1))
        server.next()
        for number in range(2, 101):
            pusher.push(numbered(number))
        server.answering.set()
        assert [server.next().query["from"] for _ in kept] == kept
        pusher.close()
    assert pusher.offered == 100 and server.requests.empty()
