"""A release that has no table here, and runtime-async. Each answer is that of .NET 10, or is said to be off."""

import re

import pytest

from harness import dotnet, next_runtime
from harness.incidents import triage
from harness.probes import UNTIERED, probe, probed, tenants
from harness.programs import Target, Tool, run, start_target

OFF = "These are off: "


@pytest.fixture
def change(request, monkeypatch):
    monkeypatch.setattr(dotnet, "dotnet_command", next_runtime.command_for(getattr(next_runtime, request.param)))
    return request.param


def with_descriptors(*names):
    return pytest.mark.parametrize("change", names, indirect=True)


@with_descriptors("as_it_is", "as_net11_writes_it")
def test_frameless_methods_have_their_names_and_callers_with_diagnostics_off(change):
    with start_target("Shapes.cs", DOTNET_EnableDiagnostics="0") as target:
        target.ask("frameless 600")  # to tier 1, where methods lose their frames
        with Tool("dotnet-profile", "-F", 999, target.pid) as tool:
            target.ask("frameless 300")
    names = [f"Demo.Shapes::{name}" for name in ("Frameless", "Middle", "Leaf")]
    assert tool.result.weight(*names) == tool.result.weight(names[-1]) > 20
    (warning,) = re.findall("warning: .*", tool.result.stderr)
    assert ("tiers" in warning.partition(OFF)[2]) == (change == "as_it_is") and "lock holders" in warning


@with_descriptors("as_net11_writes_it")
def test_probes_count_and_read_fields_but_cannot_rule_out_inlining(change):
    with probed(**UNTIERED) as target:
        target.ask("static+ready 1")
        report = probe(target, "Probed::Plain", "System.IO.Directory::Exists", orders=["static+ready 1009"])
    assert [(each["calls"], each["exact"]) for each in report.methods] == [(1009, True), (1009, False)]
    assert report.callers("::Plain") == {"Demo.Probed::CallPlain": 1009}
    with tenants(**UNTIERED) as target:
        target.ask("handle 1")
        method = probe(target, "--arg", "request.Customer.Name", "Service::Handle", orders=["handle 6"])["::Handle"]
    assert method["args"] == {"request.Customer.Name": {"Ada": 2, "Bob": 2, "null": 2}}


@with_descriptors("as_net11_writes_it")
def test_what_no_contract_covers_is_off_and_nothing_pauses_unasked(change):
    with start_target("Hung.cs") as target:
        for order in ("cycle 3", "awaits 10"):
            target.ask(order)
        (threads,), (memory,) = (
            run(name, "--json", target.pid).reports for name in ("dotnet-threads", "dotnet-memory")
        )
        assert "--pause" in run("dotnet-heapshot", target.pid, status=1).stderr
        assert "can be read on .NET 8 to 10" in run("dotnet-requests", target.pid, 1, status=1).stderr
    assert sum("Demo.Hung::Transfer" in each["frames"] for each in threads["threads"]) == 3
    assert threads["deadlocks"] == threads["awaits"] == [] and "locks-unknown" in threads["warning_codes"]
    assert memory["gc"] is None and "the managed heap counts as unknown" in memory["warnings"][0]


@with_descriptors("as_net11_writes_it", "with_unknown_types", "with_unknown_versions")
def test_there_is_no_rundown_and_no_clean_bill_of_health(change):
    with start_target("Busy.cs") as target:
        target.ask("split 100")
        report = triage(target, seconds=0.5)
        with Tool("dotnet-profile", target.pid) as tool:
            target.ask("split 300")
    assert "deadlock" in {each["kind"] for each in report["not_checked"]} and "newer-runtime" in report["warning_codes"]
    assert "Asking process" not in tool.result.stderr
    is_named = change == "as_net11_writes_it"  # else only what is compiled during the run is
    assert bool(tool.result.weight("Demo.Busy::Main")) == is_named != ("has no names" in tool.result.stderr)


def test_runtime_async_gives_no_double_count_and_its_pending_calls_are_said_to_be_missing():
    options = "-features:runtime-async=on", "-langversion:preview", "-nowarn:SYSLIB5007"
    command = dotnet.dotnet_command(dotnet.compile_csharp("RuntimeAsync.cs", *options, framework="10.0"))
    with Target(command, dotnet.environment(DOTNET_RuntimeAsync="1", **UNTIERED)) as target:
        report = probe(target, "RuntimeAsync::Fetch", "RuntimeAsync::Count", orders=["101"])
        refusal = run("dotnet-trace-probe", target.pid, "RuntimeAsync::Call", status=1).stderr
        (listing,) = run("dotnet-trace-probe", "--list", "--json", target.pid, "RuntimeAsync::C*").reports
        threads, profile = run("dotnet-threads", target.pid), run("dotnet-profile", "--async-stacks", target.pid, 0.5)
    assert [(each["calls"], each["exact"]) for each in report.methods] == [(101, True)] * 2
    assert report.callers("::Count") == {"Demo.RuntimeAsync::Call": 101}
    assert [method["name"] for method in listing["methods"]] == ["Demo.RuntimeAsync::Count"]
    assert "runtime-async" in listing["warning_codes"]
    assert all("compiled as runtime-async" in said for said in (refusal, threads.stderr, profile.stderr))
