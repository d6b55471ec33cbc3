"""Attaching costs a large process nothing, a dear probe is throttled, and a target's death is told."""

import signal
from pathlib import Path

import pytest

from harness.programs import Tool, run, start_target

SERVE = "Demo.Crowded::Serve"
NO_TIERS = {"DOTNET_TieredCompilation": "0"}


@pytest.mark.parametrize("version", ["6.0", "8.0"])  # the rundown of these is the dearest
def test_no_command_stalls_the_jit_of_a_large_process(version):
    with start_target("Crowded.cs", version, 0, 40_000) as target:
        target.ask("worst")
        results = [run("dotnet-profile", "--lines", target.pid, 0.3)]
        with Tool("dotnet-trace-probe", "--json", target.pid, SERVE) as probe:
            target.ask("serve 20")
            _, blocked_ms = target.ask("worst").split()
            target.popen.stdin.close()  # it exits before the callers are looked up
            results.append(probe.wait())
    assert float(blocked_ms) < 200  # a rundown blocks it for over 500
    assert not any("rundown" in result.stderr for result in results)
    (method,) = probe.result.reports[0]["methods"]
    assert (method["calls"], method["exact"]) == (20, True)
    assert method["stacks"][0]["frames"][:3] == [SERVE, "Demo.Crowded::Obey", "Demo.Crowded::Main"]


def test_an_old_runtime_is_told_what_its_rundown_may_cost_before_it_is_asked():
    with start_target("Emitter.cs", "3.1") as target:
        target.ask("generics 200")
        lines = run("dotnet-profile", "-v", target.pid, 0.1).stderr.splitlines()
    notice, opening = (next(at for at, line in enumerate(lines) if text in line) for text in ("rundown", "opened an"))
    assert notice < opening and "up to 64 MiB" in lines[notice]


def test_memory_outranks_a_perf_map_that_lies():
    name = "Names::RecalculateShippingCharges"
    with start_target("Names.cs", "8.0.4", DOTNET_PerfMapEnabled="1") as target:
        assert f"{name[:-1]}(" in Path(f"/tmp/perf-{target.pid}.map").read_text()
        with Tool("dotnet-trace-probe", "--json", target.pid, name) as probe:
            target.ask("0")
        with Tool("dotnet-profile", "-F", 999, target.pid) as profile:
            target.ask("5000000")
    (method,) = probe.result.reports[0]["methods"]
    assert (method["calls"], method["exact"]) == (20, True)
    assert profile.result.weight(name) > 0 == profile.result.weight(name[:-1])


@pytest.mark.parametrize(("depth", "exact"), [(5, True), (500, False)])
def test_the_throttle_goes_by_the_cost_of_a_hit(depth, exact):
    with start_target("Costly.cs", **NO_TIERS) as target:
        with Tool("dotnet-trace-probe", "--json", "--max-rate", 4000, target.pid, "Costly::Leaf") as probe:
            target.ask(f"call {depth} 2000 2000")
        with Tool("dotnet-profile", "-e", "malloc", "--max-rate", 4000, target.pid) as profile:
            target.ask(f"malloc {depth} 2000 2000")
    assert probe.result.reports[0]["methods"][0]["exact"] is exact
    assert ("is an estimate" not in profile.result.stderr) is exact


@pytest.mark.parametrize("command", [["dotnet-profile"], ["dotnet-trace-probe", "Costly::Leaf"]])
def test_a_target_that_is_killed_is_said_to_be(command):
    with start_target("Costly.cs") as target, Tool(command[0], target.pid, *command[1:]) as tool:
        target.popen.send_signal(signal.SIGKILL)
        assert f"warning: process {target.pid} was killed during the run, by signal 9" in tool.wait().stderr
