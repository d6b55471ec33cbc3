"""dotnet-requests, against the service's own account."""

import contextlib
import signal

import pytest
from pytest import approx

from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe.session import Provider, Session
from harness import dotnet
from harness.leftovers import eventually
from harness.programs import Target, Tool
from harness.services import WITH_ASP_NET, assert_as_the_service_counted, requests_of, service


@pytest.fixture(scope="module")
def warm():
    with service() as target:
        target.ask("mix 2000")
        yield target


@pytest.mark.parametrize("version", WITH_ASP_NET)
@pytest.mark.statistical
@pytest.mark.checkered
def test_each_request_is_under_its_route_and_status_while_the_service_warms_up(version):
    with service(version) as target:
        for http in 1, 2:
            target.ask(f"mix 8 {http}")
            report, (answer,) = requests_of(target, "--max-rate", 0, orders=[f"mix 3000 {http}"])
            assert_as_the_service_counted(report, answer)
            hosts = report["outgoing"]
            assert [sum(each[key] for each in hosts) for key in ("count", "failed")] == [3000, 1219]
            assert max(each["count"] for each in hosts if each["host"].startswith("127.0.0.1:")) >= 0.95 * 3000
            assert report["exact"] or report["warning_codes"] == ["armed-late"]


def test_a_slow_request_has_its_path_and_trace_id(warm):
    report, (_, trace_id) = requests_of(warm, "--slower-than", 110, orders=["get /cart/7", "get /cart/slow"])
    (slow,) = (each for each in report["slow_requests"] if each["path"] == "/cart/slow")
    assert (slow["route"], slow["status"], slow["trace_id"]) == ("/cart/{id}", 200, trace_id)
    assert report["routes"][0]["latency"]["p99_ns"] >= slow["duration_ns"] > 110e6


def test_a_path_stays_text_and_a_long_one_is_cut(warm):
    with Tool("dotnet-requests", "--slower-than", 0.001, warm.pid) as tool:
        warm.ask("get /cart/%1b[2J%C3%A4")
        warm.ask("get /" + "x" * 300)
    assert "200 GET /cart/\\x1b[2Jä (/cart/{id}) trace " in tool.result.stdout
    assert f"404 GET /{'x' * 255}... ([no route])" in tool.result.stdout
    assert "2 requests in" in tool.result.stderr


def test_intervals_add_up(warm):
    with Tool("dotnet-requests", "--json", "--max-rate", 0, "-i", 0.2, warm.pid) as tool:
        warm.ask("mix 2000")
    reports = tool.result.reports
    assert len(reports) > 2
    assert sum(each["count"] for report in reports for each in report["routes"]) == 2000
    assert sum(each["count"] for report in reports for each in report["outgoing"]) == 2000


@pytest.mark.statistical
def test_a_throttled_count_is_marked(warm):
    report, _ = requests_of(warm, "--max-rate", 100, "--no-outgoing", orders=["plain 16000"])
    assert (report["estimated"], report["exact"], report["outgoing"]) == (True, False, [])
    assert 1_600 < report["routes"][0]["count"] < 160_000


def test_a_service_in_another_time_namespace():
    command = dotnet.dotnet_command(dotnet.compile_csharp("Routes.cs", web=True), web=True)
    with Target(["unshare", "--time", "--monotonic", "5000", *command]) as target:
        target.ask("get /")
        report, _ = requests_of(target, orders=["get /cart/slow"])
    assert 110e6 < report["routes"][0]["latency"]["mean_ns"] < 10e9


@contextlib.contextmanager
def monitor(target, name):
    """A reader of metrics, as dotnet-counters is. It gives the ids of the events that it gets."""
    arguments = f"SessionId={name};ClientId=other;RefreshInterval=0.1;Metrics=Microsoft.AspNetCore.Hosting"
    seen = []
    with Process(target.pid) as process:
        provider = Provider("System.Diagnostics.Metrics", 2, 4, arguments)
        with Session(process, [provider], lambda event: seen.append(event.id)):
            yield seen


def hears_of_a_request(target, seen):
    seen.clear()
    target.ask("get /")
    return eventually(lambda: 6 in seen)


@pytest.mark.parametrize(("version", "name"), [("8.0", "SHARED"), ("10.0", "private")])
def test_a_reader_of_metrics_may_come_and_go(version, name):
    with service(version) as target, Tool("dotnet-requests", "--json", target.pid) as tool:
        with monitor(target, name) as seen:
            assert hears_of_a_request(target, seen)
        target.ask("get /")
    assert sum(each["count"] for each in tool.result.reports[0]["outgoing"]) == 2


def test_requests_take_no_debug_register_on_dotnet_10(warm):
    with Tool("dotnet-requests", "-v", warm.pid) as tool:
        warm.ask("get /")
    assert "debug register" not in tool.result.stderr
    assert "1 request in" in tool.result.stderr
    assert "(exact)" in tool.result.stderr


@pytest.mark.parametrize("command", ["dotnet-requests", "dotnet-profile --by route --async-stacks"])
def test_nothing_stays_behind_after_kill_9(warm, command):
    def bytes_for_a_request():
        return min(int(warm.ask("plain 2000").split()[0]) for _ in range(3))

    before = bytes_for_a_request()
    tool = Tool(*command.split(), warm.pid)
    warm.ask("plain 80")
    tool.stop(signal.SIGKILL, status=-signal.SIGKILL)
    assert eventually(lambda: bytes_for_a_request() <= before + 8)
    assert before == approx(bytes_for_a_request(), rel=0.2)
