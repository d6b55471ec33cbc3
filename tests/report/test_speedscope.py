import json

import jsonschema
import pytest

from dotnet_bpf.model import Unit
from dotnet_bpf.report.speedscope import writer as speedscope
from dotnet_bpf.report.style import Style
from harness import viewers
from harness.profiles import shop, weights_of


@pytest.mark.parametrize("unit", Unit)
def test_the_schema_accepts_it_and_the_weights_are_whole(unit):
    document = json.loads(speedscope.write([shop(unit)], Style()))
    jsonschema.validate(document, json.loads((viewers.speedscope_folder() / "file-format-schema.json").read_text()))
    frames, (sampled,) = document["shared"]["frames"], document["profiles"]
    weights = dict.fromkeys(weights_of(shop()), 0)
    for stack, weight in zip(sampled["samples"], sampled["weights"], strict=True):
        weights[";".join(frames[index]["name"] for index in stack)] += weight
    assert weights == weights_of(shop())
    assert sampled["unit"] == (unit.value if unit in (Unit.BYTES, Unit.MICROSECONDS) else "none")
    assert "Stacks lost" in sampled["name"]
    assert {"name": "Shop.Cart::Add", "file": "C:\\src\\Cart.cs", "line": 12} in frames


def test_speedscope_itself_opens_our_file(tmp_path):
    with viewers.chromium() as driver:
        name = viewers.open_in_speedscope(driver, speedscope.write([shop()], Style()), tmp_path)
    assert name.startswith("Shop (pid 4242): cpu-clock")
