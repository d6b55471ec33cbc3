"""What dotnet-requests adds to a request, and how close its means and the routes of samples are to the truth.

The service is its own client, so the CPU time of a request includes that of sending it.
"""

import contextlib
import statistics
import sys

from harness.programs import Tool
from harness.services import WITH_ASP_NET, assert_as_the_service_counted, requests_of, service, share_with_route

ROUNDS, REQUESTS = 9, 16_000
MOST_ADDED_US, MOST_EXCESS_MS, LEAST_SHARE = 25, 0.3, 0.97
TOOLS = {
    "no tool": None,
    "dotnet-requests --no-outgoing": ["dotnet-requests", "--max-rate", 0, "--no-outgoing"],
    "dotnet-profile --by route --async-stacks": ["dotnet-profile", "--by", "route", "--async-stacks"],
}


def microseconds_with(command, target):
    with Tool(*command, target.pid) if command else contextlib.nullcontext():
        target.ask("plain 800")
        return float(target.ask(f"plain {REQUESTS}").split()[1])


def measure(version):
    with service(version) as target:
        for order in "mix 4000 1", "mix 4000 2", "burn 3000 1", "burn 3000 2", "plain 80000":
            target.ask(order)
        requests_of(target, "--no-outgoing", orders=["plain 20000"])  # the hosting layer's events get their last tier
        report, (answer,) = requests_of(target, "--no-outgoing", orders=["mix 6000"])
        excess_ms = max(assert_as_the_service_counted(report, answer).values()) / 1e6
        with Tool("dotnet-profile", "-F", 499, "--by", "route", target.pid) as tool:
            target.ask("burn 5000")
        share = share_with_route(tool.result)
        rounds = [{name: microseconds_with(command, target) for name, command in TOOLS.items()} for _ in range(ROUNDS)]
    print(f".NET {version}: means are at most {excess_ms:.2f} ms above the service's own.")
    print(f"  {share:.1%} of the samples in a handler have its route.")
    added = {name: statistics.median(each[name] - each["no tool"] for each in rounds) for name in TOOLS}
    bare = statistics.median(each["no tool"] for each in rounds)
    for name in list(TOOLS)[1:]:
        print(f"  {name} adds {added[name]:.1f} us to {bare:.1f} us ({1 + added[name] / bare:.2f}x).")
    return (
        excess_ms <= MOST_EXCESS_MS and share >= LEAST_SHARE and added["dotnet-requests --no-outgoing"] <= MOST_ADDED_US
    )


if __name__ == "__main__":
    sys.exit(not all([measure(version) for version in WITH_ASP_NET]))  # noqa: C419
