"""Running dotnet-trace-probe on tests/targets/Probed.cs and Tenants.cs."""

from collections import Counter

from harness import dotnet
from harness.programs import Target, Tool, start_target

COMMAND = "dotnet-trace-probe"
UNTIERED = {"COMPlus_TieredCompilation": "0"}


def probed(version="10.0", **variables):
    return start_target("Probed.cs", version, **variables)


def tenants(version="10.0", **variables):
    command = dotnet.dotnet_command(dotnet.compile_csharp("Tenants.cs", framework="8.0"), version)
    return Target(command, dotnet.environment(**variables))


class Report:
    """One line of --json. Methods are found by the end of their name."""

    def __init__(self, content):
        self.content = content
        self.methods = content["methods"]
        self.warnings = "\n".join(content["warnings"])

    def __getitem__(self, ending):
        (method,) = (method for method in self.methods if method["name"].endswith(ending))
        return method

    def callers(self, ending):
        counts = Counter()
        for stack in self[ending]["stacks"]:
            assert stack["frames"][0] == self[ending]["name"]
            counts[stack["frames"][1]] += stack["count"]
        return counts


def report_of(tool):
    (content,) = tool.result.reports
    return Report(content)


def probe(target, *arguments, orders, **options):
    """The report of a probe that lasts while the target obeys the orders."""
    with Tool(COMMAND, "--json", target.pid, *arguments, **options) as tool:
        for order in orders:
            target.ask(order)
    assert target.alive
    return report_of(tool)


def assert_counted(method, made, least=0.98):
    """On a loaded machine new code may be armed too late. Then a few calls may be missing, if the report says so."""
    assert made * (1 if method["exact"] else least) <= method["calls"] <= made


def payments(version="10.0", *options, **variables):
    dll = dotnet.compile_csharp("Payments.cs", *options, framework="8.0")
    return Target(dotnet.dotnet_command(dll, version), dotnet.environment(**variables))


def probe_of_payments(target, *arguments, order):
    """The report, and the sorted times of the calls by the target's own clock."""
    with Tool(COMMAND, "--json", target.pid, *arguments) as tool:
        _, *times = map(int, target.ask(order).split())
    assert target.alive
    return report_of(tool), sorted(times)
