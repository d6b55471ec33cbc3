"""Generated programs count their own calls. No exact count differs, and few that agree are marked."""

import pytest

from harness import call_graphs

SEED, CASES = 1, 100


@pytest.mark.parametrize("version", ["6.0", "8.0", "10.0"])
def test_exact_counts_are_right_cold_and_warm(version):
    cases, dll = call_graphs.generate(SEED, CASES)
    with call_graphs.start(dll, version) as target:
        cold = call_graphs.probe_in_turns(target, cases, call_graphs.ROUNDS_TO_TIER_1)
        warm = call_graphs.probe_in_turns(target, cases, 1)
    call_graphs.assert_honest(cold + warm)
