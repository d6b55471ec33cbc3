"""The gate on real runs: it lets the same work pass, and stops a method that has become slower."""

import pytest

from harness import dotnet, programs

PAIRS = 20


@pytest.mark.timeout(1800)
def test_twenty_pairs_pass_and_twenty_slower_runs_fail(tmp_path):
    def record(name, percent):
        command = dotnet.dotnet_command(dotnet.compile_csharp("Checkout.cs"), "10.0", percent)
        programs.run("dotnet-profile", "-F", 999, "-o", tmp_path / name, "--", *command, env=dotnet.environment())
        return tmp_path / name

    def gate(*files):
        return programs.run("dotnet-profile", "--diff", *files, "--fail-above", 10, "--json", status=None).reports[0]

    same, slower = [], []
    for _ in range(PAIRS):
        again, first, slow = record("a.pb.gz", 100), record("b.pb.gz", 100), record("c.pb.gz", 130)
        same.append(gate(first, again))
        slower.append(gate(first, slow))
    for reports in (same, slower):
        print([(report["total"]["before"], report["total"]["percent"]) for report in reports])
    blamed = [report["gate"]["methods"][0] for report in slower if report["gate"]["failed"]]
    print([(method["name"], method["callers"][:1]) for method in blamed])
    assert sum(report["gate"]["failed"] for report in same) == 0
    assert sum("Demo.Checkout::Price" in (method["name"], *method["callers"][:1]) for method in blamed) == PAIRS
