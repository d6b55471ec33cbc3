"""Paths, results, --by and --each, on warm targets with the default settings."""

import re
import signal
import time

import pytest

from harness import dotnet
from harness.leftovers import eventually
from harness.probes import COMMAND, Report, probe, tenants
from harness.programs import Tool, run

MS = 10**6
HOSTILE = "<b>\x1b[2J\n"


def shown(*paths):
    return [word for path in paths for word in ("--arg", path)]


def warmed(version):
    def is_at_tier_1():
        for word in "handle", "look", "place", "fill", "find":
            target.ask(f"{word} 40")
        time.sleep(0.2)
        (listing,) = run(COMMAND, "--list", "--json", target.pid, "Demo.Service::*").reports
        methods = (method for method in listing["methods"] if ".ctor" not in method["name"])
        return all(any(body["tier"] == "tier 1" for body in method["bodies"]) for method in methods)

    with tenants(version) as target:
        assert eventually(is_at_tier_1, seconds=120)
        yield target


@pytest.fixture(scope="module")
def latest():
    yield from warmed("10.0")


@pytest.fixture(scope="module", params=dotnet.CURRENT)
def service(request, latest):
    yield from [latest] if request.param == "10.0" else warmed(request.param)


def test_the_slow_tenant_comes_first_and_each_slow_call_shows_it(service):
    options = "--latency", "--slower-than", 25, "--by", "request.TenantId"
    report = probe(service, *options, "Service::Handle", orders=["handle 400"])
    by = report["::Handle"]["by"]
    assert next(iter(by)) == "t-13"
    assert [(group["calls"], group["timed"]) for group in by.values()] == [(20, 20)] * 20
    assert 30 * MS <= by["t-13"]["p50_ns"] <= by["t-13"]["p99_ns"] and by["t-13"]["mean_ns"] >= 30 * MS
    assert [call["args"] for call in report.content["slow_calls"]].count({"request.TenantId": "t-13"}) == 20


def test_paths_with_nulls_through_collections(service):
    paths = shown("1.Customer.Name", "request.Customer.Name.Length", "this._name", "this.count")
    report = probe(service, *paths, "Service::Look", orders=["look 300"])
    values = report["::Look"]["args"]
    counts = sorted(map(int, values.pop("this.count")))
    assert counts == list(range(counts[0], counts[0] + 300))
    assert values == {
        "request.Customer.Name": {"Ada": 100, "Bob": 100, "null": 100},
        "request.Customer.Name.Length": {"3": 200, "null": 100},
        "this._name": {HOSTILE: 300},
    }
    assert report["::Look"]["exact"] and not report.warnings


def test_the_counts_of_collections(service):
    counts = {"List": 3, "Map": 2, "Set": 4, "Queue": 6, "Stack": 7, "Linked": 1}
    paths = {f"basket.{name}.Count": count for name, count in counts.items()} | {"basket.Frozen.Length": 8}
    report = probe(service, *shown(*paths), "Service::Fill", orders=["fill 3"])
    assert report["::Fill"]["args"] == {path: {str(count): 3} for path, count in paths.items()}


def test_a_count_through_an_interface(service):
    paths = shown("basket.Any.Count", "basket.Index.Count", "basket.View.Count")
    report = probe(service, *paths, "Service::Fill", orders=["fill 5"])
    assert list(report["::Fill"]["args"].values()) == [
        dict.fromkeys(["3", "9", "1", "null", "[unreadable]"], 1),
        {"2": 5},
        {"2": 5},
    ]
    assert "'basket.Any.Count' is read through an interface" in report.warnings


def test_a_type_that_is_loaded_during_the_run(latest):
    with Tool(COMMAND, "--json", "-i", 0.2, "--by", "request.Coupon.Percent", latest.pid, "Service::Look") as tool:
        latest.ask("look 7")
        for _ in range(10):
            latest.ask("coupon 1")
            time.sleep(0.1)
    seen = [value for content in tool.result.reports for value in Report(content)["::Look"].get("by", ())]
    assert (seen[0], seen[-1]) == ("null", "15") and set(seen) <= {"null", "[unreadable]", "15"}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("order.Total == 2.5 || order.Total < -2.49 || order.Total == 0", "01367"),
        ("order.Total > 0 && order.Total <= 2.49995 || order.Total > 7e28", "459"),
        ("order.Weight < -1 || order.Weight == 0 || order.Weight > 2.5 || order.Ratio == 0.6", "0134678"),
        ('order.Id == "00000004-0002-0003-0405-060708090a0b" || order.Shelf == null || order.Shelf > 8', "01249"),
        ('order.Placed >= "2025-01-08" || order.Due < "2025-01-01T11:00:00+01:00" || order.Timeout == 200ms', "014789"),
        ('order.Text.StartsWith("/api") || order.Text == "" || order.Timeout < "-00:00:00.1"', "0123"),
        ('n < 9 && order.Text.Contains("cart") || n < 9 && order.Text contains "aab" && order.Text != "aaab"', "368"),
    ],
)
def test_where_compares_every_kind(latest, where, kept):
    method = probe(latest, "--where", where, "--arg", "n", "Service::Place", orders=["place 10"])["::Place"]
    assert ("".join(sorted(method["args"]["n"])), method["exact"]) == (kept, True)


def test_a_string_too_long_to_search_marks_the_count(latest):
    report = probe(latest, "--where", '!order.Text.Contains("a")', "Service::Place", orders=["place 10"])
    assert (report["::Place"]["calls"], report["::Place"]["exact"]) == (2, False)


def test_results_are_shown_and_filtered(service):
    report = probe(service, "--by", "return.Name", "Service::Find", orders=["find 40"])
    assert report["::Find"]["by"] == {name: {"calls": 10} for name in ("Ada", "Bob", "null", "[no result]")}
    assert "10 of 40 calls of Demo.Service::Find show no result" in report.warnings
    report = probe(
        service, "--where", 'return.Name == "Bob" || n == 3', "--arg", "n", "Service::Find", orders=["find 8"]
    )
    assert (report["::Find"]["args"], report["::Find"]["exact"]) == ({"n": {"1": 1, "3": 1, "5": 1}}, True)
    assert report["::Find"]["calls"] == 3


def test_each_call_gets_a_line_even_if_it_throws(latest):
    with Tool(COMMAND, "--each", *shown("n", "return.Name", "this._name"), latest.pid, "Service::Find") as tool:
        latest.ask("find 8")
    values = r'n=(\d), return.Name=(.*), this._name="(.*)"'
    line = rf"(?m)^[\d:.]{{12}} +\d+ +(-|[\d.,]+ .?s)  Demo.Service::Find\({values}\) <- (.*)$"
    calls = re.findall(line, tool.result.stdout)
    results = ['"Ada"', '"Bob"', "null", "[no result]"] * 2
    assert [call[1:] for call in calls] == [
        (str(n), results[n], r"<b>\x1b[2J\n", "Demo.Tenants::Obey") for n in range(8)
    ]
    assert [call[0] == "-" for call in calls] == [False, False, False, True] * 2
    assert "\x1b" not in tool.result.stdout


def test_lines_that_are_dropped_are_counted(latest):
    with Tool(COMMAND, "--each", "--json", "--max-rate", 0, "--arg", "this.count", latest.pid, "Service::Look") as tool:
        tool.popen.send_signal(signal.SIGSTOP)
        latest.ask("quick 15000")
        tool.popen.send_signal(signal.SIGCONT)
    *calls, content = tool.result.reports
    dropped = int(re.search(r"([\d,]+) calls came too fast", Report(content).warnings)[1].replace(",", ""))
    assert len(calls) + dropped == Report(content)["::Look"]["calls"] == 15000
    assert calls[0]["method"] == calls[0]["frames"][0] and calls[0]["duration_ns"] > 0


def test_a_table_keeps_times_and_values_and_a_stack_is_printed_once(latest):
    options = "--format", "table", "--slower-than", 25, "--by", "request.TenantId", "--arg", "this._name"
    with Tool(COMMAND, *options, latest.pid, "Service::Handle") as tool:
        latest.ask("handle 60")
    text = tool.result.stdout
    assert text.count('request.TenantId="t-13" (stack 1)') == 3 and text.count("(stack 1):") == 1
    assert re.search(r'VALUE\n +3 +3 .* "t-13"\n', text)
    assert "60 timed: mean" in text and "TOTAL" in text and "\x1b" not in text


def test_a_virtual_property_is_read_with_a_warning(latest):
    report = probe(latest, "--arg", "request.Priority", "Service::Look", orders=["look 1"])
    assert "Demo.Request.Priority is virtual" in report.warnings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "--arg request.Tenant Look",
            "no field or property 'Tenant'. These can be read: Customer, Priority, Coupon, Key, TenantId",
        ),
        ("--by request.Label Look", "Demo.Request.Label is a property with code"),
        ("--arg request.Key.Size Look", "System.IComparable is an interface"),
        ("--arg return Look", "returns nothing"),
        ("--where order.Id=='7' Place", 'Compare it with a text such as "0f8'),
        ("--where order.Shelf.Contains('7') Place", "only a string can"),
    ],
)
def test_a_wrong_path_is_refused_by_name(latest, arguments, message):
    *options, method = arguments.split()
    assert message in run(COMMAND, "--list", latest.pid, *options, f"Service::{method}", status=1).stderr
