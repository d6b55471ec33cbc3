"""dotnet-threads, over and over, on threads that contend for locks and never hang."""

import pytest

from harness import dotnet
from harness.programs import run, start_target

SNAPSHOTS = 1000


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_a_thousand_snapshots_of_a_busy_program_report_no_deadlock(version):
    with start_target("Hung.cs", version) as target:
        target.ask("contend 2")
        for _ in range(SNAPSHOTS // len(dotnet.CURRENT)):
            assert run("dotnet-threads", "--json", "--no-async", target.pid).reports[0]["deadlocks"] == []
