"""Counts that are scaled up: of more methods than there are registers, and of one that outruns its trap."""

import statistics

import pytest

from harness import dotnet
from harness.probes import COMMAND, probe, report_of
from harness.programs import Tool, run, start_target


@pytest.fixture(scope="module", params=dotnet.CURRENT)
def target(request):
    with start_target("Rates.cs", request.param) as target:
        for order in "rare 0", "evenly 600", "steady 400", "tune 1000", "tune 1000":
            target.ask(order)
        yield target


@pytest.mark.statistical
@pytest.mark.checkered
def test_forty_methods_are_multiplexed_and_are_marked(target):
    report = probe(target, "Forty::M*", "Forty::Rare", "Directory::Exists", orders=["evenly 5000"])
    forty = report.methods[:40]
    assert statistics.median(abs(method["calls"] / 5000 - 1) for method in forty) < 0.05
    assert not any(method["exact"] for method in forty)
    assert all(0 < method["estimate"]["seen"] < 2000 and method["estimate"]["armed_share"] < 0.3 for method in forty)
    assert report["::Rare"]["estimate"]["seen"] == 0 < report["::Rare"]["estimate"]["armed_share"]
    assert report["::Exists"]["exact"] and "estimate" not in report["::Exists"]  # a uprobe needs no turn
    assert "taking-turns" in report.content["warning_codes"]
    assert "multiplexed with the others" in run(COMMAND, "--list", target.pid, "Forty::M*").stdout


@pytest.mark.statistical
def test_multiplexed_methods_are_timed(target):
    report = probe(target, "--latency", *(f"Forty::M{number}" for number in range(1, 7)), orders=["evenly 1500"])
    assert all(method["latency"]["timed"] > 0.9 * method["calls"] > 0 for method in report.methods)
    assert "slow ones are too few" in report.warnings


@pytest.mark.parametrize("order", ["steady", "spurts"])
@pytest.mark.statistical
@pytest.mark.checkered
def test_the_count_of_a_method_that_outruns_its_trap_is_a_lower_bound(target, order):
    with Tool(COMMAND, "--json", target.pid, "Rates::Step") as tool:
        made = int(target.ask(f"{order} 2000"))
    method = report_of(tool)["::Step"]
    assert method["estimate"]["is_lower_bound"] and not method["exact"]
    assert "is a lower bound" in report_of(tool).warnings
    # No trap takes 100 microseconds, and a pause is never over 1,000 times its burst.
    assert max(10_000, method["estimate"]["seen"]) < method["calls"] <= made
