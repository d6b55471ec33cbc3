import pytest

from dotnet_bpf.heap.type_search import find_types
from dotnet_bpf.report.heap.names import shown_type
from dotnet_bpf.report.heap.paths import CONTAINER, PathPrinter, path_lines

BOX = "System.Runtime.CompilerServices.AsyncTaskMethodBuilder+AsyncStateMachineBox"
GENERIC = "System.Collections.Generic."
INJECTION = "Microsoft.Extensions.DependencyInjection."


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (f"{BOX}<System.ValueTuple<A,B[,]>,App.Job+<Run>d__3>", "async App.Job::Run"),
        (f"{BOX}<A,App.Job+<Run>d__3<A,App.Other+<Items>d__1>>", "async App.Job::Run"),
        (f"{BOX}<A,Program+<>c+<<<Main>$>b__0_1>d>", "async Program::Main.lambda#1"),
        (f"{BOX}<A,Program+<<Main>$>d__0>", "async Program::Main"),
        (f"{BOX}<A,App.Job+<<Run>g__Step|2_0>d>", "async App.Job::Run.Step"),
        ("AsyncStateMachineBox<System.Int32,<Run>d__3>", "async Run"),
        ("App.Job+<Items>d__1<System.Int32>", "state machine App.Job::Items"),
        (f"{GENERIC}List<App.Job+<Items>d__1>", None),
        ("App.Job+<Items>d__1[]", None),
        (f"{BOX}<A,System.Runtime.CompilerServices.IAsyncStateMachine>", None),
    ],
)
def test_state_machines_have_their_methods_names(name, shown):
    assert shown_type(name) == (shown or name)


@pytest.mark.parametrize("text", ["Run", "job::run", "App.Job::Run", "async App.Job::Run", "async *"])
def test_a_state_machine_is_found_by_that_name(text):
    box = f"{BOX}<A,App.Job+<Run>d__3>"
    assert find_types(text, [box, "App.Job"], shown_type) == {box}


def test_a_collection_hides_its_own_array_but_not_one_that_it_holds():
    names = ["stack", f"{GENERIC}Dictionary<A,B[]>", f"{GENERIC}Dictionary+Entry<A,B[]>[]", "B[]", "B"]
    assert path_lines(names, ["", "_entries", "", "", "Next"]) == ["stack", names[1], "B[]", "B .Next"]


def test_the_container_never_hides_a_type_of_the_application():
    scope, site = f"{INJECTION}ServiceProviderEngineScope", f"{INJECTION}ConstructorCallSite"
    names = ["stack", scope, "System.Object[]", site, "App.Cache", scope, "System.Lazy<A>"]
    assert path_lines(names, []) == ["stack", CONTAINER, "App.Cache", CONTAINER, "System.Lazy<A>"]


def test_the_container_shows_that_a_scope_keeps_what_it_must_dispose_of():
    names = ["stack", f"{INJECTION}ServiceProviderEngineScope", f"{GENERIC}List<System.Object>", "System.Object[]"]
    assert path_lines(names, ["", "_disposables", "_items", ""]) == ["stack", f"{CONTAINER} ._disposables"]


def test_a_start_that_the_path_before_had_is_not_repeated():
    printer = PathPrinter()
    sections = [printer.section("T", list(path), []) for path in ("rABC", "rABD", "rAE")]
    assert sections[1] == "T\n    (the first 3 lines of the path above)\n    -> D"
    assert sections[2] == "T\n    r\n    -> A\n    -> E"
