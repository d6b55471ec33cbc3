"""Which findings are news."""

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.analysis.incidents.contrast import calm_before
from dotnet_bpf.analysis.incidents.ledger import CrashLoop, Ledger
from dotnet_bpf.run.recording.buffer import Span


def span(start, end):
    return Span(int(start * 1e9), int(end * 1e9))


class Timeline:
    """A finding is written as `kind` or `kind:method`."""

    def __init__(self):
        self.ledger, self.incidents = Ledger(), []

    def review(self, start, *words):
        found, when = self._findings(words), span(start, start + 10)
        news = self.ledger.news_of_review(found, when)
        self.ledger.note(found, when, has_effects=bool(news))
        self.incidents += [(start, it.kind) for it in news[:1]]

    def spike(self, start, word):
        found, when = self._findings([word]), span(start, start + 0.4)
        self.incidents += [(start, it.kind) for it in self.ledger.news_of_spike(found, when)]
        self.ledger.note(found, when, has_effects=True)

    def _findings(self, words):
        return [Finding(kind, method or None, "", "") for kind, _, method in (it.partition(":") for it in words)]


def test_a_fault_that_lasts_or_flickers_is_one_incident_until_it_has_been_gone_for_a_minute():
    timeline = Timeline()
    for start in (*range(0, 300, 10), 340, 390, 470):
        timeline.review(start, f"cpu:Method{start % 3}")
    assert timeline.incidents == [(0, "cpu"), (470, "cpu")]


def test_a_spike_takes_in_its_effects_and_no_later_spike():
    timeline = Timeline()
    timeline.spike(3, "contention:Look")
    timeline.spike(3.2, "slow-route:Place")
    timeline.spike(6, "gc:Compact")
    timeline.review(0, "slow-route:Place", "cpu:Spin")
    timeline.spike(30, "contention:Look")
    timeline.spike(35, "contention:Other")
    timeline.spike(150, "contention:Look")
    assert timeline.incidents == [(3, "contention"), (6, "gc"), (35, "contention"), (150, "contention")]


def test_what_an_outage_brings_about_later_is_no_news_and_what_a_hot_loop_does_not_explain_is():
    outage, busy = Timeline(), Timeline()
    for start in range(0, 200, 10):
        outage.review(start, "deadlock:Ship", *["starvation:Look", "errors"] * (start > 100))
        busy.review(start, *["errors:Place"] * (start > 100), "cpu:Spin")
    assert (outage.incidents, busy.incidents) == ([(0, "deadlock")], [(0, "cpu"), (110, "errors")])


def test_errors_of_another_method_are_news_and_those_of_none_are_not():
    timeline = Timeline()
    for start in range(0, 100, 10):
        timeline.review(start, {50: "errors", 80: "errors:Refund"}.get(start, "errors:Place"))
    assert timeline.incidents == [(0, "errors"), (80, "errors")]


def test_a_crash_loop_is_told_three_times_and_then_once_a_minute_with_its_count():
    loop = CrashLoop()
    told = {second: untold for second in (*range(0, 130, 2), 400) if (untold := loop.add(second * 10**9)) is not None}
    assert told == {0: 0, 2: 0, 4: 0, 64: 29, 124: 29, 400: 2}


def test_the_calm_is_the_longest_time_without_trouble():
    stretch, whole = span(50, 51), span(0, 53)
    assert calm_before(stretch, whole, [stretch]) == span(0, 49)
    assert calm_before(stretch, whole, [span(5, 6), span(40, 45), stretch]) == span(7, 39)
