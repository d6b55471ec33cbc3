"""From the kernel's records to each route's calls."""

from dotnet_bpf.abi.requests import CallRecord, EndedRequest, Exchange, RecordKind
from dotnet_bpf.model.routes import Route
from dotnet_bpf.requests.calls.call import Call, Outside, Shape
from dotnet_bpf.requests.calls.exchanges import Exchanges
from dotnet_bpf.requests.calls.http_events import HttpEvents
from dotnet_bpf.requests.calls.ledger import MAX_SHAPES, OTHER_TEXTS, Ledger, steps_of

ROUTE, REQUEST, SPAN = Route("GET", "/a"), (100, 5000), 77


class Traced:
    def __init__(self):
        self.ledger = Ledger()
        self.exchanges, self.events = Exchanges(self.ledger.add), HttpEvents(self.ledger.add)
        self.sent_ns = 0

    def send(self, time_ns, text, *, after=0, kind="sql", request=REQUEST, record=RecordKind.SEND, **fields):
        """`after` is when the last receive on the socket was."""
        call = call_of(time_ns, text, kind, request)
        earlier = {"earlier_start_ns": self.sent_ns, "earlier_received_ns": after}
        self.exchanges.begin(CallRecord(record, 1, time_ns, 9, **earlier, **fields), call, is_cut=False)
        self.sent_ns = time_ns
        return call

    def end_request(self, time_ns, *, is_chosen=True):
        ended = EndedRequest(0, REQUEST[1], REQUEST[0], time_ns, time_ns - REQUEST[0], SPAN)
        return self.ledger.end_request(ended, ROUTE, is_chosen=is_chosen)

    def report(self, *, received=0, reading=()):
        self.exchanges.settle({9: Exchange(self.sent_ns, received_ns=received)}, reading, 1000, is_last=True)
        self.events.settle()
        self.ledger.tally(1000, for_report=True, is_last=True)
        return {(owner, it.text): it for owner, calls in self.ledger.reports(1000, 1).items() for it in calls}


def call_of(time_ns, text, kind, request):
    owner = ROUTE if isinstance(request, tuple) else Outside.UNKNOWN
    return Call(Shape(kind, "peer", text, ()), (), time_ns, owner, request, url=text.encode() * (kind == "http"))


def test_a_call_ends_at_the_last_receive_before_the_next_and_both_ids_lead_to_its_request():
    traced = Traced()
    traced.send(110, "a")
    traced.send(150, "a", after=130, request=SPAN)
    calls = traced.end_request(200)
    call = traced.report(received=190)[ROUTE, "a"]
    assert (call.calls, call.per_request, call.latency.mean_ns) == (2, 2, 30)
    assert [(step.start_ns, step.duration_ns) for step in steps_of(calls, 100)] == [(10, 20), (50, 40)]


def test_a_span_whose_request_is_never_seen_to_end_is_under_no_route():
    traced = Traced()
    traced.send(110, "a", request=SPAN + 1)
    traced.end_request(200)
    assert list(traced.report(received=120)) == [(Outside.UNKNOWN, "a")]


def test_a_request_that_was_not_chosen_gives_no_count_for_each_request():
    traced = Traced()
    traced.send(110, "a")
    traced.end_request(200, is_chosen=False)
    assert traced.report(received=120)[ROUTE, "a"].per_request is None


def test_the_messages_that_open_a_connection_are_one_call_of_whoever_uses_it_first():
    traced = Traced()
    traced.send(110, "[connect]", kind="http", request=0, record=RecordKind.CONNECT)
    traced.send(120, "[connect]", kind="http", request=0, after=115)
    traced.send(150, "GET", kind="http", after=140)
    traced.end_request(200)
    connect = traced.report(received=160)[ROUTE, "[connect]"]
    assert (connect.calls, connect.latency.mean_ns) == (1, 30)


def test_a_statement_that_has_a_part_of_its_answer_is_running_if_its_pool_says_so():
    traced = Traced()
    traced.send(110, "update", descriptor=4)
    call = traced.report(received=111, reading={4})[ROUTE, "update"]
    assert (call.calls, call.running, call.oldest_running_ns) == (0, 1, 890)


def test_the_last_call_of_a_request_that_still_runs_is_counted_and_not_timed():
    traced = Traced()
    traced.send(110, "GET", kind="http")
    call = traced.report(received=111)[ROUTE, "GET"]
    assert (call.calls, call.latency.timed) == (1, 0)


def test_events_pair_within_their_request_and_a_call_on_its_own_socket_counts_once():
    traced, other = Traced(), (101, 5001)
    for time_ns, request in (110, other), (120, REQUEST):
        traced.events.add(CallRecord(RecordKind.HTTP_START), call_of(time_ns, "GET", "http", request))
    traced.events.add(CallRecord(RecordKind.HTTP_STOP, status=503), call_of(150, "GET", "http", REQUEST))
    traced.events.add(CallRecord(RecordKind.HTTP_START), call_of(160, "PUT", "http", REQUEST))
    traced.events.note_sent(traced.send(165, "PUT", kind="http"))
    traced.events.add(CallRecord(RecordKind.HTTP_STOP, status=200), call_of(180, "PUT", "http", REQUEST))
    traced.end_request(200)
    report = traced.report(received=175)
    assert [(it.calls, it.failed, it.running, it.latency.mean_ns) for it in report.values()] == [
        (1, 1, 1, 30),
        (1, 0, 0, 10),
    ]


def test_no_call_is_left_running_when_a_stop_with_no_url_was_that_of_its_like():
    traced, start, stop = Traced(), RecordKind.HTTP_START, RecordKind.HTTP_STOP
    for kind, time_ns, url in (start, 110, "GET"), (stop, 120, ""), (start, 130, ""), (stop, 140, "GET"):
        traced.events.add(CallRecord(kind, status=200), call_of(time_ns, url, "http", REQUEST))
    traced.end_request(200)
    assert [(it.calls, it.running) for it in traced.report().values()] == [(1, 0), (1, 0)]


def test_shapes_are_bounded():
    traced = Traced()
    for number in range(MAX_SHAPES + 50):
        traced.send(110 + number, f"select from t{number}", after=1)
    traced.end_request(10_000)
    report = traced.report(received=9000)
    assert (len(report), report[ROUTE, OTHER_TEXTS].calls) == (MAX_SHAPES + 1, 50)
