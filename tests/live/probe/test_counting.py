"""Every call is counted, with its caller, through every tier; and what cannot be seen is said."""

import resource

import pytest

from harness import dotnet
from harness.probes import COMMAND, UNTIERED, Report, assert_counted, probe, probed, report_of
from harness.programs import Tool, run


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_calls_from_old_and_new_threads_are_exact_with_tiering_off(version):
    with probed(version, **UNTIERED) as target:
        target.ask("static+ready 1")
        orders = ["static+ready 509", "static+ready 100 5"]
        report = probe(target, "Probed::Plain", "System.IO.Directory::Exists", orders=orders)
    assert [(method["calls"], method["exact"]) for method in report.methods] == [(1009, True)] * 2
    assert report.callers("::Plain") == {"Demo.Probed::CallPlain": 1009}
    assert report.callers("::Exists") == {"Demo.Probed::CallFramework": 1009}
    assert not report.warnings


def test_the_signals_of_collections_add_no_call():
    """On arm64 a signal can come between a breakpoint and its instruction, and the breakpoint is then hit again."""
    with probed(**UNTIERED) as target:
        for order in "static+ready 1", "collect 1":
            target.ask(order)
        options = ["--max-rate", 0, "--latency", "Probed::Plain", "System.IO.Directory::Exists"]
        report = probe(target, *options, orders=["static 10007", "ready 2003"])
    counts = [(each["calls"], each["latency"]["timed"], each["exact"]) for each in report.methods]
    assert counts == [(10007, 10007, True), (2003, 2003, True)]


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.parametrize(
    ("calls", "methods"),
    [
        ("static+ready", ["Probed::Plain", "System.IO.Directory::Exists"]),
        ("virtual+interface", ["Dog::Speak", "Square::Area"]),
        ("delegate+thread", ["Probed::Handler", "Probed::Plain"]),
        ("generic", ["Probed::Echo"]),
    ],
)
@pytest.mark.statistical
@pytest.mark.checkered
def test_a_method_that_never_ran_is_followed_through_the_tiers(version, calls, methods):
    with probed(version) as target:
        report = probe(target, *methods, orders=[f"{calls} 2003 paced"])
    for name in methods:
        assert_counted(report[name], 2003)


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.statistical
def test_a_loop_that_is_replaced_on_the_stack_is_one_call_and_a_twin_is_none(version):
    with probed(version) as target:
        report = probe(target, "--latency", "Probed::Looping", "Probed::Plain", orders=["twin 5", "looping 7"])
        listing = run(COMMAND, "--list", target.pid, "Probed::Looping").stdout
    assert "on-stack replacement" in listing
    assert report["::Plain"]["calls"] == 0
    assert report["::Looping"]["calls"] == 7 or not report["::Looping"]["exact"]
    assert report["::Looping"]["latency"]["timed"] > 0


def test_a_loop_that_was_replaced_before_the_run_is_one_call():
    with probed() as target:
        target.ask("looping 2")
        method = probe(target, "--latency", "Probed::Looping", orders=["looping 7"])["::Looping"]
    assert (method["calls"], method["latency"]["timed"], method["exact"]) == (7, 7, True)


def test_overloads_count_under_their_method_unless_signatures_split_them():
    with probed(**UNTIERED) as target:
        target.ask("overloads+generic 2")
        with Tool(COMMAND, "--json", "--signatures", target.pid, "Probed::Over(string)", "Probed::Echo") as tool:
            target.ask("overloads+generic 101")
        merged = probe(target, "Probed::Over", orders=["overloads 101"])
    assert {method["name"]: method["calls"] for method in report_of(tool).methods} == {
        "Demo.Probed::Over(string)": 51,
        "Demo.Probed::Echo[System.Int32](!!0,int32)": 51,
        "Demo.Probed::Echo[System.__Canon](!!0,int32)": 50,
    }
    assert merged["::Over"]["calls"] == 152


def test_intervals_lose_no_call():
    with probed(**UNTIERED) as target:
        target.ask("order 1")
        with Tool(
            COMMAND, "--json", "-i", "0.2", "--latency", "--arg", "1", "--by", "sku", target.pid, "Probed::Order"
        ) as tool:
            target.ask("order 1009 paced")
    methods = [Report(content)["::Order"] for content in tool.result.reports]
    assert sum(method["calls"] > 0 for method in methods) > 1
    assert sum(method["calls"] for method in methods) == 1009
    assert sum(method["latency"]["timed"] for method in methods) == 1009
    assert sum(sum(method.get("args", {}).get("quantity", {}).values()) for method in methods) == 1009
    groups = [group for method in methods for group in method.get("by", {}).values()]
    assert sum(group["calls"] for group in groups) == sum(group["timed"] for group in groups) == 1009


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.statistical  # a thread that is born at the wrong instant leaves a doubt
def test_many_threads_and_those_born_while_arming_count_once(version):
    def usual_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with probed(version, **UNTIERED) as target:
        for order in ("static 1", "park 500", "grow 3000"):
            target.ask(order)
        with Tool(COMMAND, "--json", target.pid, "Probed::Plain", preexec_fn=usual_limit) as tool:
            threads = int(target.ask("release 0"))
    assert threads > 500
    assert report_of(tool)["::Plain"]["calls"] == threads
    assert report_of(tool)["::Plain"]["exact"], report_of(tool).warnings


def test_the_children_of_threads_born_while_arming_count_once_or_are_marked():
    with probed(**UNTIERED) as target:
        for order in ("static 1", "park 200", "delegate 0", "grow 3000"):
            target.ask(order)
        with Tool(COMMAND, "--json", target.pid, "Probed::Plain") as tool:
            threads = int(target.ask("release 0"))
    report = report_of(tool)
    assert report["::Plain"]["calls"] == threads or "hits-doubled" in report.content["warning_codes"]
    assert report["::Plain"]["exact"] == (report.content["warning_codes"] == [])


def test_a_chain_of_new_threads_is_probed_or_named_as_the_obstacle():
    with probed(**UNTIERED) as target:
        for order in ("static 1", "park 200", "breed 0"):
            target.ask(order)
        result = run(COMMAND, target.pid, "Probed::Plain", 1, status=None)
    assert result.returncode == 0 or "starts threads faster than" in result.stderr


@pytest.mark.parametrize("method", ["Probed::Plain", "System.IO.Directory::Exists"])
@pytest.mark.statistical
def test_the_throttle_marks_the_count_as_an_estimate(method):
    with probed(**UNTIERED) as target:
        report = probe(target, "--max-rate", "200", method, orders=["static+ready 2003 paced"])
    assert report.content["estimated"]
    assert not report[method]["exact"]
    assert "estimate" in report.warnings
    assert 2003 / 4 < report[method]["calls"] < 2003 * 4


def test_a_full_stack_table_loses_no_call():
    with probed(**UNTIERED) as target:
        target.ask("static 1")
        orders = ["static 100", "thread 5", "static 2 2"]
        report = probe(target, "--stack-storage-size", "1", "Probed::Plain", orders=orders)
    assert report.callers("::Plain") == {"Demo.Probed::CallPlain": 100, "[lost]": 9}
    assert "--stack-storage-size" in report.warnings
