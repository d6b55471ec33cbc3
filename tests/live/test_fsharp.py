"""An F# program's reports have the names and the lines of tests/targets/Functional.fs."""

import re

import pytest

from harness import dotnet
from harness.programs import Target, Tool, run

PRICE, CHECKOUT = "Shop.Orders+price@24::MoveNext", "Shop.Orders+checkout@30::MoveNext"
CLOSURE = "Shop.Orders+Basket::Total.lambda@19"


@pytest.fixture(scope="module")
def target():
    with Target(dotnet.dotnet_command(dotnet.compile_fsharp("Functional.fs"))) as started:
        started.ask("task 40")
        yield started


def test_closures_have_their_functions_and_a_task_its_awaiter(target, tmp_path):
    files = [tmp_path / name for name in ("x.pb.gz", "x.trace.json")]
    with Tool("dotnet-profile", "-F", 499, "--async-stacks", "-o", files[0], "-o", files[1], target.pid):
        for order in ("closure 150", "generic 150", "task 200", "async 150"):
            target.ask(order)
    for file in files:
        (report,) = run("dotnet-profile", "--from", file, "--json").reports
        own = {method["name"] for method in report["methods"] if method["name"].startswith("Shop.")}
        functions = {f"Shop.Orders::{name}" for name in ("pair.lambda@41", "audit.lambda@37", "price", "checkout")}
        assert own >= {CLOSURE, *functions} and not any("MoveNext" in name or "Invoke" in name for name in own)
    stacks = run("dotnet-profile", "--from", files[0])
    assert stacks.weight(CHECKOUT, PRICE, "Shop.Orders::spin") == stacks.weight(PRICE, "Shop.Orders::spin") > 0
    assert "F# async { } keeps no callers" in stacks.stderr


def test_pending_tasks_have_the_lines_of_their_awaits(target):
    for order in ("async 1", "hang 3", "closure 50"):
        target.ask(order)
    result = run("dotnet-threads", target.pid)
    chain = "Shop.Orders::price (Functional.fs:26)", "Shop.Orders::checkout (Functional.fs:31)"
    assert "\n    ".join(["3 pending async calls, with awaiters:", *chain]) in result.stdout
    assert "F# async { }, whose pending calls are closures, and are not listed" in result.stderr


def test_a_probe_finds_a_closure_from_its_shown_name_and_does_not_time_a_task(target):
    refusal = run("dotnet-trace-probe", target.pid, CLOSURE, status=1).stderr
    compiled = re.search(r"F# compiled that line into these:\n  (.*)", refusal)[1]
    with Tool("dotnet-trace-probe", "--latency", target.pid, compiled, "Orders::checkout") as tool:
        for order in ("closure 2", "task 60"):
            target.ask(order)
    assert f"{compiled}: 2 calls\n\n2 timed" in tool.result.stdout and f"    {CLOSURE}\n" in tool.result.stdout
    assert "Shop.Orders::checkout: 3 calls\n\nNot timed: the end of an F# task" in tool.result.stdout
