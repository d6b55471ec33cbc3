"""Async methods, timed until their tasks complete. The target forces a compaction every 50 ms."""

import signal

import pytest
from pytest import approx

from harness import dotnet
from harness.leftovers import eventually
from harness.probes import COMMAND, UNTIERED, Report, payments, probe_of_payments
from harness.programs import Tool, run

VERSIONS = ["8.0", "9.0", "10.0"]
SOURCE = (dotnet.TARGETS / "Payments.cs").read_text().splitlines()
SLOW_LINE = next(number for number, text in enumerate(SOURCE, 1) if "the slow one" in text)


@pytest.fixture(scope="module")
def warm():
    with payments(**UNTIERED) as target:
        target.ask("pay+mixed+pooled+generic+local+void 2")
        yield target


def assert_all_timed(method, made):
    """The kernel may skip a hit on a loaded machine, and new code may be armed late. The report then says so."""
    assert made * (1 if method["exact"] else 0.9) <= method["latency"]["timed"] <= made


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.statistical
def test_the_slow_await_is_named_first(version):
    with payments(version, **UNTIERED) as target:
        target.ask("pay 2")
        options = "--slower-than", 390, "--by", "tenant", "Payments::Pay"
        report, times = probe_of_payments(target, *options, order="pay 1000")
    method = report["::Pay"]
    assert_all_timed(method, 1000)
    assert method["latency"]["p99_ns"] == approx(times[989], rel=0.05)
    assert method["latency"]["mean_ns"] == approx(sum(times) / 1000, rel=0.1)
    first = method["awaits"][0]
    assert (first["awaited"], first["line"]) == ("Demo.Bank::Charge", SLOW_LINE)
    assert first["file"].endswith("Payments.cs") and first["p99_ns"] > 390e6
    assert {each["awaited"] for each in method["awaits"]} == {
        f"Demo.Bank::{x}" for x in ("Reserve", "Charge", "Confirm")
    }
    assert 0 <= 40 - method["by"]["slow"]["calls"] <= 1000 - method["calls"]
    assert method["by"]["slow"]["p50_ns"] > 390e6
    slow = [call for call in report.content["slow_calls"] if call["args"] == {"tenant": "slow"}]
    assert len(slow) == method["by"]["slow"]["timed"]
    assert all(call["awaits"][0]["line"] == SLOW_LINE and not call["failed"] for call in slow)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.statistical
def test_outcomes_through_a_change_of_tier(version):
    with payments(version) as target:
        target.ask("mixed 7")
        report, _ = probe_of_payments(target, "--latency", "Payments::Mixed", order="mixed 600")
        listing = Report(*run(COMMAND, "--list", "--json", target.pid, "Payments::Mixed").reports)
    method = report["::Mixed"]
    assert len(listing["::Mixed"]["bodies"]) > 1
    # For a moment two tiers share the registers, and a call that ends then may go untimed. None gets a wrong outcome.
    missing = 600 - method["latency"]["timed"]
    assert missing <= 120 and (not missing or "not timed" in report.warnings or not method["exact"])
    for outcome, count in {"succeeded": 480, "failed": 120, "at_once": 120}.items():
        assert count - missing <= method["outcomes"][outcome] <= count
    assert {each["awaited"] for each in method["awaits"]} == {None, "System.Threading.Tasks.Task::Yield"}


@pytest.mark.statistical
def test_many_short_waits_are_told_from_one_long_one():
    with payments(**UNTIERED) as target:
        target.ask("repeat 1")
        report, _ = probe_of_payments(target, "--latency", "Payments::Repeat", order="repeat 3")
    assert sorted((each["count"], each["waits"]) for each in report["::Repeat"]["awaits"]) == [(3, 3), (3, 30)]


def test_each_call_that_the_filter_keeps_in_a_debug_build():
    with payments("10.0", "-o-") as target:
        target.ask("mixed 7")
        with Tool(
            COMMAND, "--json", "--each", "--arg", "n", "--where", "n < 20", target.pid, "Payments::Mixed"
        ) as tool:
            target.ask("mixed 50")
    calls = {int(call["args"]["n"]): call for call in tool.result.reports if "method" in call}
    assert {n: (call["failed"], bool(call["awaits"])) for n, call in calls.items()} == {
        n: (n % 5 == 1, n % 5 != 0) for n in range(20)
    }


@pytest.mark.statistical
def test_the_awaiters_own_work_is_left_out(warm):
    report, _ = probe_of_payments(warm, "--latency", "Payments::Pay", order="blocking 2")
    assert_all_timed(report["::Pay"], 2)
    assert report["::Pay"]["latency"]["p99_ns"] < 300e6


@pytest.mark.parametrize(("order", "name"), [("generic", "Generic"), ("local", "g__Local"), ("void", "Forgotten")])
def test_other_kinds_of_async_method(warm, order, name):
    report, _ = probe_of_payments(warm, "--latency", f"Payments!*::*{name}*", order=f"{order} 32")
    (method,) = report.methods
    assert_all_timed(method, 32)
    assert method["latency"]["p50_ns"] > 15e6 and method["awaits"][0]["awaited"].endswith("Task::Delay")


def test_precompiled_code():
    with payments() as target:
        target.ask("precompiled 1")
        name = "SemaphoreSlim::WaitUntilCountOrTimeoutAsync"
        report, _ = probe_of_payments(target, "--latency", name, order="precompiled 20")
    assert report[name]["outcomes"] == {"succeeded": 20, "failed": 0, "at_once": 0}
    assert report[name]["latency"]["p50_ns"] > 15e6


def test_the_report_itself_says_what_cannot_be_timed(warm):
    with Tool(COMMAND, "--latency", warm.pid, "Payments::Pay", "Payments::Mixed", "Payments::Pooled") as tool:
        warm.ask("pay+mixed+pooled 20")
    assert "Pooled: 20 calls\n\nNot timed: its builder, PoolingAsyncValueTaskMethodBuilder," in tool.result.stdout
    assert "Mixed: 20 calls\n\nNot timed: too few debug registers" in tool.result.stdout
    assert "mean" not in tool.result.stdout


def test_nothing_stays_behind_after_kill_9(warm):
    def bytes_for_a_call():
        return int(warm.ask("local 160").split()[0])

    before = bytes_for_a_call()
    tool = Tool(COMMAND, "--latency", warm.pid, "Payments::Pay")
    assert bytes_for_a_call() > before + 100
    tool.stop(signal.SIGKILL, status=-signal.SIGKILL)
    assert eventually(lambda: bytes_for_a_call() <= before + 16)
