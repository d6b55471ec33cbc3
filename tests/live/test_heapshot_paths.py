"""Root paths on live processes: their fields, their folding, and load contexts that will not unload."""

import itertools
import json
import re

import pytest

from harness import dotnet, programs

ALLOCATOR = "System.Reflection.LoaderAllocator"


@pytest.fixture(scope="module", params=list(itertools.product(dotnet.CURRENT, ["memory", "pause"])), ids=" ".join)
def taken(request, tmp_path_factory):
    """The JSON report and the text of one snapshot. Its statics lose their class, which only memory tells."""
    version, options = request.param[0], ["--pause"] if request.param[1] == "pause" else []
    addon = dotnet.compile_csharp("exact/Addon.cs", "-t:library", "-define:LEAKY")
    text = tmp_path_factory.mktemp("heap") / "report.txt"
    with programs.start_target("Retainers.cs", version, addon, web=True) as target:
        result = programs.run(
            "dotnet-heapshot", *options, "--json", "--type", "*", "--top", 999, "-o", text, target.pid
        )
    report, shown = (
        re.sub(r"static (?:Demo\.)?\w+\.(?=\w+\b[^.])", "static ", it) for it in (result.stdout, text.read_text())
    )
    return json.loads(report), shown


def row(report, name):
    return next(each for each in report["types"] if each["name"] == name)


def test_two_events_of_one_type_are_told_apart(taken):
    report, text = taken
    (holder,) = row(report, "Demo.Widget")["holders"]
    handlers = ["System.EventHandler", "System.Object[]", "System.EventHandler"]
    assert (holder["root_path"], holder["count"]) == (["static Prices", "Demo.Feed", *handlers], 1012)
    assert [(part["root_fields"], part["count"]) for part in holder["by_field"]] == [
        (["", "Changed", "_invocationList", "", "_target"], 1009),
        (["", "Closed", "_invocationList", "", "_target"], 3),
    ]
    assert (
        "(99.7%), held by\n    static Prices\n    -> Demo.Feed .Changed\n    -> System.EventHandler ._target\n\n"
        in text
    )


def test_fields_of_bases_structs_and_async_methods_have_their_source_names(taken):
    fields = [row(taken[0], f"Demo.{name}")["root_fields"][-1] for name in ("Inherited", "Paired", "Boxed", "Invoice")]
    assert fields == ["FromBase", "Pair", "Items", "StateMachine.invoice"]
    assert "    -> async Demo.Retainers::BillAsync .invoice\n\n" in taken[1]


def test_the_insides_of_collections_and_of_the_container_are_folded(taken):
    dictionary = "System.Collections.Concurrent.ConcurrentDictionary<System.Int32,Demo.Session>"
    held = "1 object, 24 B (100.0%), held by\n"
    assert f"Session: {held}    static Prices\n    -> Demo.Feed .Sessions\n    -> {dictionary}\n\n" in taken[1]
    assert f"Catalog: {held}    static Services\n    -> [dependency injection container]\n\n" in taken[1]


def test_a_context_that_will_not_unload_shows_what_holds_it(taken):
    report, text = taken
    plugins = ["static Plugins", "System.Collections.Generic.List<System.Object>", "System.Object[]"]
    assert {each["name"]: each["root_path"] for each in report["unloading_contexts"]} == {
        "Demo.EventContext": ["static Tick", "System.EventHandler", "Subscriber", ALLOCATOR],
        "Demo.InstanceContext": [*plugins, "Subscriber", ALLOCATOR],
    }
    assert row(report, "Demo.EventContext")["root_path"][0] == "static Tick"
    assert row(report, "Demo.LiveContext")["root_path"] == ["static Live"]
    assert "Demo.EventContext: 1 object told to unload, but kept loaded by\n    static Tick\n" in text
    assert "Demo.FreedContext" not in text
