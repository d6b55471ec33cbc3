"""Triage's findings at their thresholds, on observations that are made up."""

from collections import Counter

import pytest

from dotnet_bpf.analysis.findings.metrics import metrics_of
from dotnet_bpf.analysis.findings.rules import assess
from dotnet_bpf.heap.resident.results import Accounts, Parts
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind, Profile, Recording, Unit
from dotnet_bpf.model.diagnostics import Diagnostic, WarningCode
from dotnet_bpf.model.routes import Route
from dotnet_bpf.probe.results import Latency
from dotnet_bpf.process.children import BlockedChild
from dotnet_bpf.process.limits.cpu_use import CpuUse, Quota
from dotnet_bpf.process.limits.headroom import Headroom
from dotnet_bpf.report.triage import triage_lines
from dotnet_bpf.requests.results import (
    BusyConnection,
    CallReport,
    PoolReport,
    RequestsReport,
    RequestsSeen,
    RouteReport,
    RunningRequest,
)
from dotnet_bpf.run.triage.observation import Holdings, Limits, Need, Observation
from dotnet_bpf.run.triage.vitals import Vitals
from dotnet_bpf.threads.dump import LockWait, PendingCall, ThreadDump, ThreadState

MIB, SECONDS = 1 << 20, 5
PAY = (Frame("Shop.Cart::Pay", FrameKind.JIT, "Shop"),)
SHIP = (Frame("Shop.Cart::Ship", FrameKind.JIT, "Shop"),)
SLEEP = (Frame("System.Threading.Thread::Sleep", FrameKind.JIT, "System.Private.CoreLib"),)
THROWN = (Frame("System.Exception: no", FrameKind.LABEL), *SHIP)
QUIET = Vitals(0, 100 * MIB, 50 * MIB, 10, 30, *[0] * (len(Vitals._fields) - 5))
ROOMY = Headroom(900 * MIB, "its limit", total=1000 * MIB)


def profile(event, stacks=(), *codes):
    diagnostics = [Diagnostic(code, "") for code in codes]
    return Profile(Recording(event, Unit.SAMPLES, duration_ns=SECONDS * 10**9, diagnostics=diagnostics), dict(stacks))


def readings(**figures):
    """Each figure is a constant, or a function of the time."""
    return [
        QUIET._replace(time=at, **{name: it(at) if callable(it) else it for name, it in figures.items()})
        for at in (step / 5 for step in range(5 * SECONDS + 1))
    ]


def observation(*profiles, vitals=None, threads=(), deadlocks=(), awaits=(), **changes):
    by_event = {"cpu-clock": profile("cpu-clock")} | {each.recording.event: each for each in profiles}
    dump = ThreadDump("Shop", 7, ".NET 10", list(threads), list(deadlocks), Counter(awaits), [])
    vitals, use = vitals or readings(), CpuUse(0.1, 0, 4, None)
    seen = Observation("Shop", 7, ".NET 10", 600, use, Limits(ROOMY), vitals, vitals, by_event, threads=dump)
    return seen._replace(**changes)


def assessed(*profiles, **changes):
    seen = observation(*profiles, **changes)
    return assess(seen, metrics_of(seen))


def found(*profiles, **changes):
    return [(each.kind, each.method) for each in assessed(*profiles, **changes).findings]


def last_line(**changes):
    seen = observation(**changes)
    return triage_lines(seen, metrics_of(seen), assessed(**changes), 120)[-1]


def waiter(tid, holder, stack=PAY):
    return ThreadState(tid, "", "blocked", stack, wait=LockWait(holder, "", (holder,)))


def running(seconds, *, is_stream=False):
    return RequestsSeen([RunningRequest("GET /pay", seconds, is_stream)], 0, {}, set())


def test_a_quiet_process_is_healthy():
    assert last_line() == "No findings: it looks healthy."


@pytest.mark.parametrize("need", Need)
def test_whatever_is_lacking_rules_out_healthy(need):
    assert last_line(lacking={need: "it cannot be read"}).startswith("No findings, but these could not be ruled out")


@pytest.mark.parametrize(("cores", "waiting", "is_found"), [(0.69, 0, False), (0.7, 0, True), (0.4, 0.4, True)])
def test_a_hot_method_counts_the_time_that_it_waits_for_a_cpu(cores, waiting, is_found):
    hot = found(profile("cpu-clock", {PAY: 90, SHIP: 10}), cpu=CpuUse(cores, waiting, 4, None))
    assert hot == ([("cpu", "Shop.Cart::Pay")] if is_found else [])


def test_hot_code_that_has_no_name_is_still_a_finding():
    assert found(profile("cpu-clock", {(UNKNOWN_FRAME,): 99}), cpu=CpuUse(1, 0, 4, None)) == [("cpu", None)]


@pytest.mark.parametrize(("throttled", "kind"), [(9, "cpu"), (10, "throttled")])
def test_a_quota_that_stops_it_explains_its_full_cpu(throttled, kind):
    use = CpuUse(0.5, 0, 0.5, Quota(0.5, 50, throttled))
    assert found(profile("cpu-clock", {PAY: 1}), cpu=use) == [(kind, "Shop.Cart::Pay")]


@pytest.mark.parametrize(("left", "resident", "is_found"), [(101, 800, False), (99, 800, True), (10, 200, False)])
def test_memory_is_its_finding_only_if_it_holds_a_good_part(left, resident, is_found):
    limits = Limits(ROOMY._replace(size=left * MIB))
    assert found(limits=limits, vitals=readings(resident=resident * MIB)) == ([("memory", None)] if is_found else [])


@pytest.mark.parametrize(("heap", "is_found"), [(89, False), (90, True)])
def test_the_gcs_hard_limit(heap, is_found):
    findings = found(limits=Limits(ROOMY, heap=100 * MIB), vitals=readings(heap=heap * MIB))
    assert findings == ([("memory", None)] if is_found else [])


@pytest.mark.parametrize(("holes", "rest", "is_found"), [(127, 10, False), (128, 10, True), (128, 129, False)])
def test_holes_that_are_most_of_the_memory(holes, rest, is_found):
    accounts = Accounts(0, Parts(gc_free=holes * MIB, files=rest * MIB), None, None, [], 0, 0, [])
    assert found(holdings=Holdings(accounts)) == ([("memory", None)] if is_found else [])


@pytest.mark.parametrize(("rate", "sampled", "kind"), [(50, 9, "exceptions"), (1, 5, "errors"), (1, 1, None)])
def test_exceptions(rate, sampled, kind):
    findings = found(vitals=readings(exceptions=lambda at: round(rate * at)), throws={THROWN: sampled})
    assert findings == ([(kind, "Shop.Cart::Ship")] if kind else [])


def test_events_past_their_rate_limit_are_a_finding_and_no_figure():
    throws, vitals = profile("exception", {THROWN: 3}, WarningCode.EVENT_STORM), readings(exceptions=None)
    assert found(throws, vitals=vitals, throws=throws.stacks) == [("exceptions", "Shop.Cart::Ship")]
    assert metrics_of(observation(throws, vitals=vitals)).exceptions_per_second is None


def test_a_total_that_dips_gives_no_negative_rate():
    assert metrics_of(observation(vitals=readings(allocated=lambda at: 1000 - at))).allocated_bytes_per_second == 0


@pytest.mark.parametrize(("waiters", "is_found"), [(2, False), (3, True)])
def test_waits_that_began_before_the_run(waiters, is_found):
    threads = [ThreadState(1, "", "running", SHIP), *(waiter(2 + n, 1) for n in range(waiters))]
    assert found(threads=threads) == ([("contention", "Shop.Cart::Pay")] if is_found else [])


def test_those_who_wait_for_a_deadlock_are_not_a_second_finding():
    threads = [waiter(1, 2, SHIP), waiter(2, 1, SHIP), *(waiter(tid, 1) for tid in range(3, 9))]
    vitals = readings(lock_waiters=8)
    assert found(threads=threads, deadlocks=[[1, 2]], vitals=vitals) == [("deadlock", "Shop.Cart::Ship")]


@pytest.mark.parametrize(
    ("requests", "awaited", "is_found"),
    [
        (running(5), "SemaphoreSlim", True),
        (running(4.9), "SemaphoreSlim", False),
        (running(600, is_stream=True), "socket", False),
        (running(600), "Task.WhenAny", False),
    ],
    ids=["old", "young", "a stream", "a long poll"],
)
def test_a_request_that_does_not_end(requests, awaited, is_found):
    findings = found(running=requests, awaits=[PendingCall(PAY, awaited, "GET /pay")])
    assert findings == ([("stuck", "Shop.Cart::Pay")] if is_found else [])


@pytest.mark.parametrize(("counts", "is_found"), [((1, 3, 5), True), ((1, 2, 4), False), ((1, 90, 90), False)])
def test_calls_that_pile_up_in_a_worker(counts, is_found):
    searches = [Counter({PendingCall(PAY, "SemaphoreSlim", ""): count}) for count in counts]
    assert found(pending=searches) == ([("stuck", "Shop.Cart::Pay")] if is_found else [])


@pytest.mark.parametrize(
    ("stack", "doing", "ending"),
    [
        (SLEEP + PAY, "", "healthy."),
        (PAY, "reading from a socket to 10.0.0.1:25", "stuck."),
        (PAY, "reading from a socket to 10.0.0.1:25, which has never sent anything", "dotnet-threads 7"),
        (PAY, "writing to a pipe", "dotnet-threads 7"),
    ],
)
def test_a_thread_that_has_long_been_blocked_is_parked_or_in_doubt_or_stuck(stack, doing, ending):
    assert last_line(threads=[ThreadState(1, "", "blocked", stack, seconds=60, doing=doing)]).endswith(ending)


def test_a_call_is_in_doubt_only_if_it_is_the_same_one():
    call = PendingCall(PAY, "", "")
    assert last_line(pending=[Counter([call])] * 3).endswith("healthy.")
    assert last_line(pending=[Counter([call])] * 3, lasting={call}).endswith("stuck.")


@pytest.mark.parametrize(("seconds", "is_found"), [(4.9, False), (5, True)])
def test_a_child_whose_output_is_not_read(seconds, is_found):
    assert found(children=[BlockedChild(8, "git", "a pipe", seconds)]) == ([("stuck", None)] if is_found else [])


def test_descriptors_that_grow_have_their_rate_and_the_time_left():
    kinds = Holdings(descriptors={"sockets to 10.0.0.5:5432": 50})
    changes = {"vitals": readings(descriptors=lambda at: 30 + round(10 * at)), "limits": Limits(ROOMY, descriptors=280)}
    (finding,) = assessed(holdings=kinds, **changes).findings
    assert (finding.kind, finding.resource) == ("growth", "descriptors")
    assert "10.0 more each second, which leaves about 20 s" in finding.summary and "10.0.0.5:5432" in finding.summary
    assert found(holdings=Holdings(descriptors={"sockets from clients of port 80": 50}), **changes) == []


def test_a_heap_that_rises_is_in_doubt_until_its_live_objects_are_known():
    assert last_line(vitals=readings(heap=lambda at: round(10 * MIB * at))).endswith("ruled out: growth.")


def latency(count, milliseconds):
    nanoseconds = milliseconds * 10**6
    return Latency(count, nanoseconds, nanoseconds, nanoseconds, ((nanoseconds, nanoseconds, count),))


def calling(per_request, milliseconds, text="select ?", requests=10):
    calls = per_request * requests
    call = CallReport("sql", "db:1", text, PAY, calls, 0, per_request, latency(calls, milliseconds))
    route = RouteReport(
        Route("GET", "/"), Counter({200: requests}), latency(requests, per_request * milliseconds), calls=[call]
    )
    return RequestsReport(Recording("requests", Unit.CALLS, duration_ns=SECONDS * 10**9), [route], True)


@pytest.mark.parametrize(
    ("requests", "kinds"),
    [
        (calling(1, 200), []),
        (calling(1, 300), ["slow-call", "slow-route"]),
        (calling(1, 300, requests=2), []),
        (calling(3, 100), ["slow-call", "slow-route"]),
        (calling(19, 1), []),
        (calling(20, 1), ["n-plus-one"]),
        (calling(10, 30), ["n-plus-one", "slow-route"]),
        (calling(20, 1, "[reset]"), []),
        (calling(1, 5, "[connect]"), ["pool"]),
        (calling(1, 5, "[connect]", requests=9), []),
    ],
)
def test_calls_come_before_the_slow_route_that_they_explain(requests, kinds):
    assert [kind for kind, _ in found(requests=requests)] == kinds


@pytest.mark.parametrize(
    ("idle", "running", "waiting", "seconds", "findings"),
    [
        (4, 0, 0, 60, []),
        (5, 0, 0, 60, [("pool", "Shop.Cart::Pay")]),
        (5, 0, 0, 2, []),
        (5, 5, 1, 2, [("pool", "Shop.Cart::Pay")]),
        (0, 10, 4, 0, []),
        (0, 10, 5, 0, [("pool", "Shop.Cart::Ship")]),
    ],
)
def test_a_pool_is_drained_by_a_leak_or_by_work(idle, running, waiting, seconds, findings):
    connections = [BusyConnection("a", False, seconds, False, PAY)] * idle
    connections += [BusyConnection("b", True, 0.01, False, SHIP)] * running
    assert found(pools=[PoolReport("Npgsql", "db:1", idle + running, 0, 10, waiting, 1, connections)]) == findings
