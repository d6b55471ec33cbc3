"""What is special on musl, which has no unwind information. test_known_answers.py has each event and probe on it."""

import re

import pytest

from harness import dotnet, musl
from harness.incidents import FINDINGS, found, triage, troubled
from harness.programs import Tool, run, start_target
from harness.workloads import web_service


@pytest.fixture(autouse=True)
def on_musl(monkeypatch):
    monkeypatch.setattr(dotnet, "dotnet_command", musl.dotnet_command)


@pytest.mark.statistical
def test_a_web_services_stacks_are_whole():
    with web_service() as target:
        result = run("dotnet-profile", "-F", 999, target.pid, 2)
        checked = run("dotnet-profile", "--check", target.pid).stdout
    assert sum(result.folded.values()) > 300 and "warning" not in result.stderr
    assert float(re.search(r"([\d.]+)% of stacks reach", result.stderr)[1]) >= 99
    assert re.search(r"whole stacks +yes", checked)


@pytest.mark.statistical
def test_triage_names_the_method_that_starves_the_pool():
    with troubled() as target:
        assert FINDINGS["starve"] in found(triage(target, "starve"))


@pytest.mark.statistical
def test_code_in_libc_has_its_caller_and_one_frame_for_each_function():
    with start_target("Shapes.cs") as target, Tool("dotnet-profile", "-F", 1999, target.pid) as tool:
        for order in ("malloc", "qsort"):
            target.ask(f"{order} 500")
    stacks = {";".join(stack).replace("Demo.Shapes::", "") + ";": n for stack, n in tool.result.folded.items()}
    in_malloc = {stack: n for stack, n in stacks.items() if re.search(r";(malloc|free);|;Allocate;.*ld-musl", stack)}
    assert sum(in_malloc.values()) > 200
    assert sum(n for stack, n in in_malloc.items() if ";Main;Obey;Repeat;Allocate;" in stack) > 0.98 * sum(
        in_malloc.values()
    )
    assert len({stack.split(";")[-2] for stack in in_malloc if "ld-musl" in stack.split(";")[-2]}) < 20
    callbacks = [stack for stack in stacks if ";Compare;" in stack]
    assert callbacks and all(re.search(";Main;Obey;Repeat;Sort;.*qsort.*;Compare;", stack) for stack in callbacks)


def test_the_heap_is_read_and_the_allocator_is_said_to_be_unknown():
    with start_target("Hoard.cs") as target:
        target.ask("orders 10007")
        (accounts,), (heap,) = (
            run(name, "--json", target.pid).reports for name in ("dotnet-memory", "dotnet-heapshot")
        )
    for report in accounts, heap:
        assert [row["count"] for row in report["types"] if row["name"] == "Demo.Order"] == [10007]
    parts = accounts["parts"]
    assert parts["malloc_used"] == parts["malloc_free"] == 0 and parts["stacks"] and parts["jit_code"]
    assert sum(parts.values()) == accounts["resident_bytes"]
    (warning,) = accounts["warnings"]
    assert "musl's allocator is not known" in warning
