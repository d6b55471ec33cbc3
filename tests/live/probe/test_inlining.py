"""A count is exact if the runtime's records show that no call was hidden. Else the warning names the callers."""

import time

import pytest

from harness.leftovers import eventually
from harness.probes import COMMAND, UNTIERED, Report, probe, report_of
from harness.programs import Tool, run, start_target

READABLE = ["6.0", "7.0", "8.0", "9.0", "10.0"]


def hidden(version="10.0", **variables):
    return start_target("exact/Hidden.cs", version, **variables)


def warm_up(target):
    def is_at_tier_1():
        target.ask("1500")
        listing = Report(*run(COMMAND, "--list", "--json", target.pid, "Hidden::Serve(int)", "Hidden::Visit").reports)
        return all(len(method["bodies"]) >= 3 or "tier 1" in str(method) for method in listing.methods)

    assert eventually(is_at_tier_1, seconds=60)


def outcome(report, name):
    return report[name]["calls"], report[name]["exact"]


@pytest.mark.parametrize("version", ["8.0", "10.0"])
def test_a_filter_or_a_helper_hides_no_call_unmarked(version):
    with hidden(version) as target:
        warm_up(target)
        handlers = probe(target, "Hidden::Filtered", "Hidden::Caught", orders=["1500"])
        visits = probe(target, "Hidden::Visit", orders=["1500"])
    assert outcome(handlers, "::Caught") == (1500, True)
    assert outcome(handlers, "::Filtered") == ((0, False) if version == "10.0" else (1500, True))
    assert outcome(visits, "::Visit") == (1500, False)
    assert "Hidden::Visit ends by calling itself" in visits.warnings


@pytest.mark.parametrize("version", READABLE)
def test_only_what_was_inlined_is_warned_of_once_with_the_caller_that_has_a_body(version):
    with hidden(version, **UNTIERED) as target:
        target.ask("1")
        with Tool(COMMAND, "--json", target.pid, "Hidden::Small", "Hidden::Spared") as tool:
            target.ask("101")
    assert outcome(report_of(tool), "::Spared") == (101, True)
    assert outcome(report_of(tool), "::Small") == (0, False)
    assert [line for line in tool.result.stderr.splitlines() if "warning" in line] == [
        "warning: Hidden::Small is inlined, and the calls made by such code are not seen. "
        "Probe a caller instead: Hidden::Serve(int32)"
    ]


@pytest.mark.parametrize(("version", "expected"), [("6.0", (0, False)), ("8.0", (0, False)), ("10.0", (101, True))])
def test_no_optimization_is_no_proof_against_inlining(version, expected):
    with hidden(version, **UNTIERED) as target:
        target.ask("1")
        assert outcome(probe(target, "Hidden::Unpolished", orders=["101"]), "::Unpolished") == expected


def test_inlining_that_begins_during_the_run_is_seen_even_if_the_process_ends():
    with hidden(**UNTIERED) as target:
        tool = Tool(COMMAND, "--json", target.pid, "Hidden::Small")
        assert not any("inlined" in line for line in tool.messages)
        target.send("101\nexit")
        tool.wait()
    assert outcome(report_of(tool), "::Small") == (0, False)
    assert "inlined" in report_of(tool).warnings


def test_the_evidence_outlasts_a_process_that_has_compiled_nothing_since():
    with hidden(**UNTIERED) as target:
        target.ask("1")
        target.ask("101")
        tool = Tool(COMMAND, "--json", target.pid, "Hidden::Spared")
        target.ask("101")
        time.sleep(0.5)
        target.popen.kill()
        tool.wait()
    assert outcome(report_of(tool), "::Spared") == (101, True)


@pytest.mark.parametrize(("version", "variables"), [("5.0", {}), ("10.0", {"DOTNET_ProfApi_RejitOnAttach": "0"})])
def test_without_the_runtimes_record_a_count_is_marked(version, variables):
    with hidden(version, **UNTIERED, **variables) as target:
        target.ask("1")
        report = probe(target, "Hidden::Spared", "Hidden::Serve", orders=["101"])
    assert outcome(report, "::Spared") == (101, False)
    assert outcome(report, "::Serve") == (101, True)
    assert "this runtime does not tell what it inlines" in report.warnings


@pytest.mark.parametrize("version", ["6.0", "10.0"])
def test_precompiled_callers_and_intrinsics_are_known(version):
    with hidden(version) as target:
        warnings = run(COMMAND, "--list", target.pid, "StringBuilder::get_Length", "String::get_Length").stderr
    assert "StringBuilder::get_Length is inlined, and the calls made by such code are not seen. Probe a" in warnings
    assert "System.String::get_Length may be inlined" in warnings
