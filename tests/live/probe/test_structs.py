"""Arguments whose place depends on the layout of a struct."""

import pytest

from harness import dotnet, signatures
from harness.probes import COMMAND, probe
from harness.programs import run, start_target

METHODS = [f"Structs::{name}" for name in ("Play", "Best", "Colour", "WithEmpty")]


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_an_argument_beside_a_tuple_or_an_empty_struct(version):
    with start_target("Structs.cs", version) as target:
        target.ask("call")
        report = probe(target, "--arg", "x", "--where", "x == 77", *METHODS, orders=["call"] * 3)
    assert [report[method]["args"] for method in METHODS] == [{"x": {"77": 3}}] * 4


def test_an_argument_of_precompiled_code_after_a_struct():
    with start_target("Structs.cs") as target:
        target.ask("call")
        method = "Decimal::Round(decimal, int, MidpointRounding)"
        report = probe(target, "--arg", "decimals", "--arg", "mode", method, orders=["call"] * 3)
    assert report["::Round"]["args"] == {"decimals": {"7": 3}, "mode": {"AwayFromZero": 3}}


def test_a_runtime_that_does_not_tell_its_layouts_is_refused():
    with start_target("Structs.cs", "3.1") as target:
        target.ask("call")
        refusal = run(COMMAND, "--list", "--arg", "x", target.pid, METHODS[0], status=1).stderr
    assert "depends on the layout of Demo.Move, which only .NET 6 to 10 tell" in refusal


@pytest.mark.parametrize(
    ("version", "count"), [("6.0", 68), ("8.0", 68), ("10.0", 68), ("7.0", 8), ("9.0", 8), ("3.1", 16), ("mono", 16)]
)
@pytest.mark.checkered
def test_generated_signatures_are_read_rightly_or_refused(tmp_path, version, count):
    signatures.check(tmp_path, version, count=count)


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_every_kind_of_value_as_an_argument_a_field_and_a_result(tmp_path, version):
    signatures.check(tmp_path, version, count=16, rich=True)
