"""--arg and --where, and async methods."""

import pytest

from harness import dotnet
from harness.leftovers import eventually
from harness.probes import COMMAND, UNTIERED, Report, probe, probed
from harness.programs import Target, Tool, run, start_target

LONG = "x" * 128 + "... (300 characters)"


def positions(count):
    return [word for position in range(1, count + 1) for word in ("--arg", position)]


@pytest.fixture(scope="module")
def warm():
    """Each method has its one body already, so every count is exact."""
    with probed(**UNTIERED) as target:
        target.ask("order+widths+kinds+crowded+box+boxasync+async 2")
        yield target


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_negative_numbers_and_any_string_are_counted_exactly(version):
    with probed(version) as target:
        target.ask("order 1")
        method = probe(target, "--arg", "quantity", "--arg", "sku", "Probed::Order", orders=["order 606"])["::Order"]
    assert method["args"] == {
        "quantity": {"-5": 202, "100": 202, "200": 202},
        "sku": dict.fromkeys(["A-17", "Größe-計算-😀", "\x1b[2J\n", "[null]", "null", LONG], 101),
    }


def test_control_characters_do_not_reach_the_terminal(warm):
    with Tool(COMMAND, "--arg", "sku", warm.pid, "Probed::Order") as tool:
        warm.ask("order 6")
    assert "\x1b" not in tool.result.stdout
    assert r'"\x1b[2J\n"' in tool.result.stdout
    assert '"Größe-計算-😀"' in tool.result.stdout


def test_every_kind_that_can_be_read(warm):
    report = probe(warm, *positions(8), "Probed::Widths", "Probed::Kinds", orders=["widths+kinds 4"])
    extremes = [-128, 255, -32768, 65535, 2**32 - 1, -(2**63), 2**64 - 1]
    assert report["::Widths"]["args"] == {
        **{name: {str(value): 4} for name, value in zip("abcdefg", extremes, strict=True)},
        "h": {"true": 2, "false": 2},
    }
    assert report["::Kinds"]["args"] == {
        "letter": {"é": 4},
        "colour": {"Blue": 2, "7": 2},
        "rights": {"Read | Run": 4},
        "day": {"Friday": 4},
        "items": {"0": 2, "3": 2},
        "thing": {"Demo.Dog": 1, "System.Collections.Generic.List`1[System.Int32]": 1, "System.String": 1, "null": 1},
    }
    assert "has no argument '7'" in report.warnings


def test_arguments_after_structs_and_hidden_ones(warm):
    shown = [word for name in ("this", "last", "after", "item", "count") for word in ("--arg", name)]
    report = probe(warm, *shown, "Cart::Crowded", "Box::Put", orders=["crowded+box 3"])
    assert report["::Crowded"]["args"] == {"this": {"Demo.Cart": 3}, "last": {"-42": 3}, "after": {"end": 3}}
    assert report["::Put"]["args"] == {"item": {"item": 3, "-9": 3}, "count": {"7": 3, "8": 3}}


@pytest.mark.parametrize(
    ("method", "where", "order", "kept"),
    [
        (
            "Order",
            'quantity < 0 && sku == "A-17" || sku == "Größe-計算-😀" or quantity > 100 and sku != "\\e[2J\\n"',
            "order",
            3,
        ),
        ("Kinds", "colour == Colour.Blue && letter == 'é' && items <= 0 && thing != null", "kinds", 3),
        ("Widths", "h == true && g > 0x7fffffffffffffff && f < -1 && a >= -128", "widths", 3),
    ],
)
def test_where_keeps_the_calls_that_match(warm, method, where, order, kept):
    report = probe(warm, "--where", where, f"Probed::{method}", orders=[f"{order} 6"])
    assert (report[method]["calls"], report[method]["exact"]) == (kept, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arg ratio Probed::Refused", "is a floating-point number in a register"),
        ("--arg pair Probed::Refused", "is a struct (Demo.Pair), so name a member. These can be read: A, B"),
        ("--arg slot Probed::Refused", "is an out parameter"),
        ("--arg amount Probed::Order", "has no argument 'amount'. It has quantity (1), sku (2)"),
        ("--arg unused Cart::AddAsync", "never uses 'unused'"),
        ("--where sku>'a' Probed::Order", "Use == or !="),
        ("--where colour==Pink Probed::Kinds", "one of Red, Green, Blue"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(warm, arguments, message):
    assert message in run(COMMAND, "--list", warm.pid, *arguments.split(), status=1).stderr


@pytest.mark.parametrize("build", ["-o+", "-o-"])
@pytest.mark.checkered
def test_an_async_method_counts_calls_and_not_resumptions(build):
    command = dotnet.dotnet_command(dotnet.compile_csharp("Probed.cs", build))
    shown = [word for name in ("shelf", "sku", "id", "colour", "item", "count") for word in ("--arg", name)]
    with Target(command, dotnet.environment(**UNTIERED)) as target:
        target.ask("async+boxasync 1")
        report = probe(target, "--until-await", *shown, "Cart::AddAsync", "Box::PutAsync", orders=["async+boxasync 22"])
    assert report.callers("Cart::AddAsync") == {"Demo.Probed::CallAsync": 22}
    assert report["::AddAsync"]["args"] == {
        "shelf": {"9": 22},
        "sku": {"A-17": 11, "Größe-計算-😀": 11},
        "id": {"0": 11, "-1": 11},
        "colour": {"Green": 22},
    }
    assert report["::PutAsync"]["args"] == {"item": {"item": 22, "-9": 22}, "count": {"7": 22, "8": 22}}
    assert "its time ends at the first await" in report.warnings


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_a_web_service_at_tier_1(version):
    def is_at_tier_1():
        service.ask("500")
        listing = Report(*run(COMMAND, "--list", "--json", service.pid, "Orders::PlaceAsync").reports)
        return any(body["tier"] == "tier 1" for body in listing.methods[0]["bodies"])

    with start_target("ProbedWeb.cs", version, web=True) as service:
        assert eventually(is_at_tier_1, seconds=120)
        report = probe(service, "--arg", "count", "Orders::PlaceAsync", "Prices::WithTax", orders=["200"])
    placed, helper = report["Web.Orders::PlaceAsync"], report["::WithTax"]
    assert (placed["calls"], placed["exact"], placed["args"]) == (200, True, {"count": {"0": 100, "1": 100}})
    assert not helper["exact"]
    assert "Web.Prices::WithTax is inlined" in report.warnings
    assert "Probe a caller instead: Web.Orders::PlaceAsync" in report.warnings
