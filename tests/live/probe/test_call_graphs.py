"""Generated programs count their own calls. No exact count differs, and few that agree are marked."""

import re

import pytest

from harness import call_graphs, dotnet
from harness.programs import Tool

SEED, CASES = 1, 100


@pytest.mark.parametrize("version", ["6.0", "8.0", "10.0"])
@pytest.mark.statistical
@pytest.mark.checkered
def test_exact_counts_are_right_cold_and_warm(version):
    cases, dll = call_graphs.generate(SEED, CASES)
    with call_graphs.start(dll, version) as target:
        cold = call_graphs.probe_each_case(target, cases, call_graphs.ROUNDS_TO_TIER_1)
        warm = call_graphs.probe_each_case(target, cases, 1)
    call_graphs.assert_honest(cold + warm)


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_a_profile_shows_no_chain_that_never_ran(version):
    _, dll = call_graphs.generate(SEED, CASES)
    with call_graphs.start(dll, version) as target:
        for number in range(CASES):
            target.ask(f"{number} {call_graphs.ROUNDS_TO_TIER_1}")
        with Tool("dotnet-profile", "-a", "-F", 9999, target.pid) as tool:
            for number in range(CASES):
                target.ask(f"{number} -2000")
    stacks = [stack for stack in tool.result.folded if any(frame.startswith("Case") for frame in stack)]
    assert sum(any(frame.endswith("_[i]") for frame in stack) for stack in stacks) >= 10
    assert not call_graphs.invented([re.sub(r"_\[.\]$", "", frame) for frame in reversed(stack)] for stack in stacks)
