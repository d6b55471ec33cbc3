from collections import Counter

from dotnet_bpf.model import Frame, FrameKind, Recording, Unit
from dotnet_bpf.model.routes import Route
from dotnet_bpf.probe.results import Latency
from dotnet_bpf.report.requests.text import report_text
from dotnet_bpf.report.requests.waterfall import slow_request_text
from dotnet_bpf.requests.results import (
    BusyConnection,
    CallReport,
    PoolReport,
    RequestsReport,
    RouteReport,
    SlowRequest,
    Step,
)

MS, ROUTE = 10**6, Route("GET", "/a")
CALLERS = (Frame("Repo::Get", FrameKind.JIT, "App", "/src/Repo.cs", 12),)


def test_a_waterfall_folds_a_loop_and_shows_waits_and_gaps():
    steps = [Step("pool", "db:5432", "", CALLERS, 0, 25 * MS)]
    steps += [Step("sql", "db:5432", "select ?", CALLERS, (25 + n) * MS, MS) for n in range(50)]
    lines = slow_request_text(SlowRequest(ROUTE, "/a", 200, 100 * MS, 0, "", steps, True)).splitlines()
    assert [line.strip() for line in lines[1:]] == [
        "+0 ns   25.00 ms |-----               | [wait for a connection] to db:5432  in Repo::Get (Repo.cs:12)",
        "+25.00 ms   50.00 ms |     ==========     | 50 x select ?  in Repo::Get (Repo.cs:12)",
        "+75.00 ms   25.00 ms |               .....| [no call]",
    ]


def test_the_targets_text_stays_text():
    hostile, latency = "a\x1b[2J\nb", Latency(1, MS, MS, MS, ((0, MS, 1),))
    callers = (CALLERS[0]._replace(name=hostile, file=hostile),)
    call = CallReport("sql", hostile, hostile, callers, 1, 0, 1.0, latency)
    pool = PoolReport("Npgsql", hostile, 1, 0, 1, 0, 1, [BusyConnection(hostile, False, 1.0, True, callers)])
    route = RouteReport(Route("GET", hostile), Counter({200: 1}), latency, calls=[call])
    text = report_text(RequestsReport(Recording("requests", Unit.CALLS), [route], True, pools=[pool]), 10)
    text += slow_request_text(SlowRequest(ROUTE, "/", 200, MS, 0, "", [Step("tcp", hostile, "", callers, 0, None)]))
    assert "\x1b" not in text and "\nb" not in text
    assert "1 held and idle in a transaction for 1.0 s after: a\\x1b" in text
