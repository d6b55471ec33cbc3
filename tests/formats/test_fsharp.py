"""The F# compiler's names. Those of real programs are from fsautocomplete and FSharp.Core."""

import random

import pytest

from dotnet_bpf.analysis.source_names import is_state_machine, source_name
from dotnet_bpf.analysis.stable_names import with_stable_names
from dotnet_bpf.report.heap.names import shown_type
from dotnet_bpf.symbols.pattern.nearest import closures_shown_as
from harness.profiles import profile_of

NAMES = [
    ("<StartupCode$app>.$State+clo@1770-226::Invoke", "App.State::check", "App.State::check.lambda@1770"),
    ("<StartupCode$app>.$State+clo@1770-226::Invoke", "", "State::lambda@1770"),
    ("Shop.Orders+Total@19::Invoke", "Shop.Orders+Basket::Total", "Shop.Orders+Basket::Total.lambda@19"),
    ("Shop.Orders+changes@40-2::Invoke", "Shop.Orders::apply", "Shop.Orders::apply.changes@40"),
    ("Shop.Orders+Pipe #1 stage #2 at line 7@7::Invoke", "Shop.Orders::sum", "Shop.Orders::sum.lambda@7"),
    ("Shop.Orders+pair@41T`1::Invoke", "", "Shop.Orders::pair.lambda@41"),
    ("Shop.Orders::loop@12-3", "Shop.Orders::sum", "Shop.Orders::sum.loop@12"),
    ("Shop.Orders+price@24::MoveNext", "Shop.Orders::price", "Shop.Orders::price"),
    ("Shop.Orders+price@24::MoveNext", "", "Shop.Orders::price"),
    ("<StartupCode$app>.$Program::main@", "", "Program::main"),
    ("<StartupCode$FSharp-Core>.$Async+Sleep@1814-3::Invoke", "", "Microsoft.FSharp.Async::Sleep.lambda@1814"),
    ("Shop.Orders::op_At@x", "", "Shop.Orders::op_At@x"),
]


@pytest.mark.parametrize(("compiled", "within", "written"), NAMES)
def test_a_closure_has_its_module_function_and_line(compiled, within, written):
    assert source_name(compiled, within) == written


def test_a_task_is_a_state_machine_and_its_box_an_async_call():
    assert is_state_machine("Shop.Orders+price@24::MoveNext") and not is_state_machine("Shop.Orders+price@24::Invoke")
    box = (
        "System.Runtime.CompilerServices.AsyncTaskMethodBuilder+AsyncStateMachineBox<System.Int32,Shop.Orders+price@24>"
    )
    assert shown_type(box) == "async Shop.Orders::price"


def test_a_closure_that_an_edit_has_moved_is_the_same_in_a_difference():
    before, after = (with_stable_names(profile_of({f"A.B+run@{place}::Invoke": 1})) for place in ("24-1", "31-2"))
    assert before.stacks == after.stacks


def test_a_shown_name_leads_to_the_compiled_ones():
    compiled = ["A.Other+f@19::Invoke", "A.B+Total@19-1::Invoke", "A.B+Total@19::.ctor", "A.B+Total@190::Invoke"]
    assert closures_shown_as("B::Total.lambda@19", compiled) == [compiled[1], compiled[0]]
    assert closures_shown_as("Elsewhere::Total.lambda@19", compiled) == []


def test_any_name_gives_a_name():
    chance = random.Random(31)
    pieces = ["@", "::", "+", "-", "1", "24", "T", "`1", "clo", "f", "<StartupCode$a>.$", "MoveNext", "Invoke", "$cont"]
    for _ in range(20_000):
        name, within = ("".join(chance.choices(pieces, k=chance.randint(1, 9))) for _ in range(2))
        written = source_name(name, within)
        assert "::" in written if "::" in name else written == name
