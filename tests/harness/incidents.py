"""The service of tests/targets/Troubled.cs, and what dotnet-triage must say of each of its incidents."""

from harness import dotnet
from harness.programs import Target, run

FINDINGS = {
    "hot": ("cpu", "Troubled.Incidents::HotLoop"),
    "starve": ("starvation", "Troubled.Incidents::BlockOnTask"),
    "deadlock": ("deadlock", "Troubled.Incidents::Transfer"),
    "contend": ("contention", "Troubled.Incidents::WriteLedger"),
    "throw": ("exceptions", "Troubled.Incidents::ParseQuietly"),
    "collect": ("gc", "Troubled.Incidents::Tidy"),
    "slow": ("slow-route", "Troubled.Incidents::ReportAsync"),
}


def troubled(version="10.0", prefix=(), **variables):
    command = dotnet.dotnet_command(dotnet.compile_csharp("Troubled.cs", web=True), version, web=True)
    return Target([*prefix, *command], dotnet.environment(**variables))


def triage(target, *orders, seconds=2.5):
    """Its report, after these incidents have begun."""
    for order in orders:
        target.ask(order)
    (report,) = run("dotnet-triage", "--json", target.pid, seconds).reports
    assert target.alive
    return report


def found(report):
    return [(finding["kind"], finding["method"]) for finding in report["findings"]]
