"""The calls and pools of dotnet-requests and of triage, with real drivers and servers."""

import contextlib
import itertools
import random
import re
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import calling, databases, dotnet
from harness.calling import Service, calls_of
from harness.probes import UNTIERED
from harness.programs import Tool, run

SQL_SERVERS, HTTP_SERVERS = ("pg", "pgtls", "my", "mytls"), ("plain", "tls", "h2")
SQL_WAYS = ("one", "prepared", "batch", "transaction", "failing", "together", "later", "blocking")
HTTP_WAYS = ("one", "text", "post", "failing", "together", "later", "blocking")
NUMBERS = itertools.count(1000)  # each request has its own, which is in the text of its calls


@pytest.fixture(scope="module")
def servers():
    with calling.servers() as variables:
        yield variables


@pytest.fixture(scope="module", params=dotnet.CURRENT)
def service(servers, request):
    """A call from code that was compiled a moment ago may have no request, so this one never compiles a method anew."""
    with Service(servers | UNTIERED | {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "0"}, request.param) as target:
        target.get_all(mix(1))
        yield target


def mix(times):
    routes = [f"/sql/{server}/{way}" for server in SQL_SERVERS for way in SQL_WAYS]
    routes += [f"/http/{server}/{way}" for server in HTTP_SERVERS for way in HTTP_WAYS]
    routes = routes * times + [f"/http/{server}/cancelled" for server in HTTP_SERVERS]
    routes += [f"/sql/{server}/cancelled" for server in SQL_SERVERS]
    random.Random(1).shuffle(routes)
    return [f"{route}/{next(NUMBERS)}" for route in routes]


def traced(service, paths, *options, clients=1):
    """The report, and the service's own records."""
    service.take_records()
    with Tool("dotnet-requests", "--json", *options, service.pid) as tool:
        service.get_all(paths, clients)
        time.sleep(0.05)  # a request ends a little after its response
    (report,) = tool.result.reports
    return report, service.take_records()


def share_right(service, paths):
    report, records = traced(service, paths, "--unmasked", "--slower-than", 0.001, clients=4)
    right, _, wrong = calling.compare(report, records)
    assert wrong == []
    assert all((call["file"], call["line"]) == (str(dotnet.TARGETS / "Calling.cs"), own["Line"]) for call, own in right)
    assert not [call for call in report["calls"] if call["method"]]
    return len(right) / len(records)


def in_background(service, *paths):
    """These requests may never end."""

    def get(path):
        with contextlib.suppress(OSError):
            service.get(path)

    for path in paths:
        threading.Thread(target=get, args=(path,), daemon=True).start()


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.statistical
@pytest.mark.checkered
def test_each_call_has_its_text_its_line_and_its_request(servers, version):
    with Service(servers, version) as service:
        service.get_all(mix(1))
        service.ask("collect")
        assert share_right(service, mix(15)) >= 0.95
        with Tool("dotnet-requests", service.pid):  # the code that a session wakes has to warm up too
            for _ in range(4):
                service.get_all(mix(10))
                time.sleep(0.3)
        assert share_right(service, mix(15)) >= 0.99


@pytest.mark.statistical
def test_no_call_is_under_a_wrong_request_in_a_debug_build_with_no_activities(servers):
    with Service(servers | {"NO_LOGGER": "1"}, debug=True) as service:
        service.get_all(mix(1))
        report, records = traced(service, mix(3), "--unmasked", "--slower-than", 0.001, clients=4)
    right, _, wrong = calling.compare(report, records)
    assert wrong == []
    assert len(right) >= 0.85 * len(records)  # nothing leads from a task that is awaited later to its request
    assert not [call for call in report["calls"] if call["method"]]


@pytest.mark.statistical
@pytest.mark.checkered
def test_a_loop_reads_as_its_calls_with_their_latency(service):
    routes = [*(f"/sql/{server}/loop/" for server in SQL_SERVERS), *(f"/http/{it}/loop/" for it in HTTP_SERVERS)]
    for _ in range(3):
        service.get_all([f"{route}100" for route in routes], clients=1)
        time.sleep(0.2)
    report, records = traced(service, [f"{route}100" for route in routes] * 3, "--max-rate", 0)
    for route in routes:
        loop = max(calls_of(report, route + "{n}").values(), key=lambda call: call["count"])
        assert loop["text"] == "select ? as item" or loop["text"].endswith("/item/{id}")
        assert 98 <= loop["per_request"] == loop["count"] / 3 <= 100
        own = statistics.median(each["Ns"] for each in records if each["Path"].startswith(route))
        assert 0 < own - loop["latency"]["p50_ns"] < 500_000, route  # the rest is the driver's work, on busy cores


def test_an_http_call_lasts_until_the_end_of_its_body_and_fails_as_its_caller_sees_it(service):
    ways = {"body": 200, "failing": 1, "cancelled": 1, "refused": 1}
    report, _ = traced(service, [f"/http/{server}/{way}/{n}" for server in HTTP_SERVERS for way, n in ways.items()])
    for server, way in itertools.product(HTTP_SERVERS, ways):
        (call,) = (it for text, it in calls_of(report, f"/http/{server}/{way}/{{n}}").items() if text != "[connect]")
        assert (call["count"], call["failed"], call["running"]) == (1, way != "body", 0), (server, way)
        assert way != "body" or 195e6 < call["latency"]["mean_ns"] < 400e6
    assert sorted((each["count"], each["failed"]) for each in report["outgoing"]) == [(3, 2)] * 3 + [(3, 3)]


@pytest.mark.statistical
def test_the_first_call_on_a_connection_is_told_from_its_handshake(service):
    paths = [f"/http/{server}/newclient/2" for server in ("plain", "tls")]
    service.get_all(paths)
    report, _ = traced(service, paths * 5)
    for server in "plain", "tls":
        calls = calls_of(report, f"/http/{server}/newclient/{{n}}")
        assert [(each["count"], each["failed"], each["running"]) for each in calls.values()] == [(5, 0, 0)] * 2, server


def test_any_other_client_has_its_peer_its_time_and_its_method(service, servers):
    service.get("/http/plain/raw/1")
    report, _ = traced(service, ["/http/plain/raw/50"])
    call = calls_of(report, "/http/plain/raw/{n}")[""]
    assert (call["kind"], call["peer"], call["method"], call["count"]) == (
        "tcp",
        servers["ECHO"],
        "Calling.Http::Raw",
        2,
    )
    assert 45e6 < call["latency"]["mean_ns"] < 150e6


def test_sql_client_against_a_mock(service):
    paths = [f"/sql/ms/{way}/{next(NUMBERS)}" for way in ("one", "transaction", "blocking", "leak")]
    service.get_all(paths, clients=1)
    report, records = traced(service, paths, "--unmasked", "--slower-than", 0.001)
    right, missed, _ = calling.compare(report, records)
    assert (len(right), missed) == (4, [])
    assert [(each["busy"], each["max"]) for each in report["pools"] if each["library"] == "SqlClient"] == [(2, 16)]


def test_no_secret_is_in_any_output(service):
    paths = [*(f"/sql/{server}/secret/1" for server in ("pg", "my")), "/sql/pg/prepared/1"]
    paths += [f"/http/{server}/secret/1" for server in HTTP_SERVERS]
    service.get_all(paths)
    options = "-v", "--slower-than", 0.001, service.pid
    with Tool("dotnet-requests", *options) as text, Tool("dotnet-requests", "--json", *options) as json:
        service.get_all(paths)
    with Tool("dotnet-requests", "--unmasked", *options) as unmasked:
        service.get_all(paths)
    for result in text.result, json.result:
        assert "select ? as name , ? as card" in result.stdout
        assert "/users/{id}/{id}/{id}?..." in result.stdout
        assert not re.search(f"secret-|7f3secret|4111111|{databases.PASSWORD}", result.stdout + result.stderr)
    assert "'secret-literal'" in unmasked.result.stdout
    assert not re.search(f"secret-(password|parameter)|{databases.PASSWORD}", unmasked.result.stdout)


@pytest.mark.statistical
@pytest.mark.checkered
def test_the_throttle_chooses_whole_requests(service):
    report, records = traced(service, ["/sql/pg/loop/100"] * 300, "--max-rate", 4000, clients=2)
    loop = calls_of(report, "/sql/pg/loop/{n}")["select ? as item"]
    assert (report["calls_estimated"], report["warning_codes"].count("throttled")) == (True, 1)
    assert 98 <= loop["per_request"] <= 100
    assert loop["latency"]["timed"] < 0.8 * len(records)
    assert 0.9 < loop["count"] / len(records) < 1.1


@pytest.mark.parametrize(("version", "server"), [("8.0", "pg"), ("10.0", "pg"), ("8.0", "my"), ("10.0", "my")])
@pytest.mark.statistical
@pytest.mark.checkered
def test_a_pool_tells_who_waits_what_runs_and_what_was_leaked(servers, version, server):
    with Service(servers | UNTIERED | {"POOL": "3"}, version) as service, ThreadPoolExecutor() as clients:
        service.get_all([f"/sql/{server}/slow/50"] * 6, clients=6)
        service.get(f"/sql/{server}/leak/1")
        with Tool("dotnet-requests", "--json", "--slower-than", 300, service.pid) as tool:
            service.get(f"/sql/{server}/leak/1")
            list(clients.map(service.get, [f"/sql/{server}/slow/250"] * 2))
            in_background(service, *[f"/sql/{server}/slow/9000"] * 3)
            time.sleep(0.8)
    (report,) = tool.result.reports
    ((wait,),) = (each["pool_waits"] for each in report["slow_requests"] if each["pool_waits"])
    assert 200e6 < wait["duration_ns"] < 400e6
    (pool,) = report["pools"]
    assert (pool["busy"], pool["idle"], pool["max"], pool["waiting"]) == (3, 0, 3, 2)
    assert [(each["running"], each["method"], each["by_literal"]) for each in pool["connections"]] == [
        (False, "Calling.Sql::Leak", True) if server == "pg" else (False, None, False),  # MySqlConnector keeps no text
        (False, "Calling.Sql::Leak", False),
        (True, "Calling.Sql::Slow", False),
    ]
    (route,) = (each for each in report["routes"] if "slow" in each["route"])
    (running,) = (each for each in route["calls"] if each["running"])
    assert (route["running"], running["running"], running["count"]) == (3, 1, 2)
    assert 0.5e9 < running["oldest_running_ns"] <= route["oldest_running_ns"] < 3e9


def test_a_worker_with_no_kestrel_is_served(servers):
    with Service(servers | UNTIERED, mode="worker") as worker:
        worker.ask("work sql pg loop 5")
        with Tool("dotnet-requests", "--json", worker.pid) as tool:
            worker.ask("work sql pg loop 20")
        assert "has not loaded Kestrel" in run("dotnet-requests", "--no-outgoing", worker.pid, status=1).stderr
    (report,) = tool.result.reports
    assert [(it["text"], it["method"], it["count"]) for it in report["calls"]] == [
        ("select ? as item", "Calling.Sql::Item", 20)
    ]
    assert (report["routes"], report["unattributed"]) == ([], [])


# What comes before the run, the requests that go on during it, and what triage must say first.
INCIDENTS = {
    "slow statement": ([], "/sql/pgtls/slow/400", "slow-call", "Sql::Slow", "`select pg_sleep(?)` takes 4"),
    "n-plus-one": ([], "/sql/my/loop/100", "n-plus-one", "Sql::Item", "equal calls for each request"),
    "leak": (["/sql/pg/leak/1"] * 4, "/sql/pg/one/1", "pool", "Sql::Leak", "4 are held and idle"),
    "row lock": (["/sql/{db}/holder/{n}"], "/sql/{db}/locked/1", "slow-call", "Sql::Locked", "idle in a transaction"),
    "slow URL": ([], "/http/tls/slow/410", "slow-call", "Http::Slow", "/slow/{id}` takes 4"),
    "new client": ([], "/http/{http}/newclient/1", "pool", "Http::NewClient", "a new HttpClient"),
}


@pytest.mark.parametrize("name", INCIDENTS)
@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.statistical
@pytest.mark.checkered
def test_triage_names_the_cause_first(servers, name, version):
    before, path, kind, method, said = INCIDENTS[name]
    names = {"db": "pg", "http": "h2"} if version == "10.0" else {"db": "my", "http": "tls"}
    path = path.format(**names)
    with Service(servers | {"POOL": "4"}, version) as service:
        service.get_all([each.format(**names, n=next(NUMBERS)) for each in before] or [path], clients=1)
        with Tool("dotnet-triage", "--json", service.pid, 2.5) as tool:
            while tool.popen.poll() is None:
                in_background(service, path)
                time.sleep(0.5 if "lock" in name else 0.15)
            tool.wait()
    first = tool.result.reports[0]["findings"][0]
    assert (first["kind"], first["method"]) == (kind, f"Calling.{method}"), tool.result.stdout
    assert said in first["summary"]
