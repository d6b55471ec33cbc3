"""What an application's files say of whose code an assembly is, and what a saved profile keeps of it."""

import json
import random

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.deps_json import project_assemblies
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.symbols.managed.application import Deployment
from harness import dotnet
from harness.bundles import dependencies
from harness.programs import run


def test_a_real_file_tells_its_projects_from_its_packages():
    deps = max(dotnet.dotnet_root("10.0").glob("sdk/*/dotnet.deps.json"), default=None)
    if deps is None:
        pytest.skip("the SDK is not installed; run `sudo make test`")
    found = project_assemblies(deps.read_bytes())
    assert [found[name] for name in ("dotnet", "Microsoft.DotNet.Cli.Utils", "Newtonsoft.Json")] == [True, True, False]


def test_a_damaged_file_is_refused_or_read():
    chance = random.Random(31)
    sound = dependencies(project=["Shop"], package=["Jint"], reference=["Bare"])
    assert project_assemblies(b"\xef\xbb\xbf" + sound) == {"Shop": True, "Jint": False}

    def changed(value):
        if chance.random() < 0.1:
            return chance.choice([None, 1, "x", [], {}, [1], {"a": None}])
        return {key: changed(each) for key, each in value.items()} if isinstance(value, dict) else value

    refused = 0
    for number in range(2000):
        text = json.dumps(changed(json.loads(sound))).encode() if number % 4 else sound[: chance.randrange(len(sound))]
        try:
            assert project_assemblies(text).keys() <= {"Shop", "Jint", "Bare"}
        except FormatError:
            refused += 1
    assert 500 < refused < 2000


@pytest.mark.parametrize(
    ("assembly", "files", "expected"),
    [
        ("Shop", [], True),
        ("Microsoft.Ours", [], True),
        ("Jint", ["Jint.pdb"], False),
        ("Bare", ["Bare.dll", "Bare.pdb"], True),
        ("Bare", ["Bare.dll", "Shop.pdb"], False),
        ("Bare", ["Bare.dll"], None),
        ("System.Linq", ["Shop.pdb"], None),
    ],
)
def test_the_entry_assembly_then_the_list_then_the_pdbs_decide(assembly, files, expected):
    assert Deployment("Shop", frozenset(files), {"Microsoft.Ours": True, "Jint": False}).is_own(assembly) is expected


def test_a_list_in_which_the_entry_assembly_is_a_package_tells_nothing():
    assert Deployment("fsc", frozenset(), {"fsc": False, "Compiler": False}).is_own("Compiler") is None


def test_the_last_pattern_that_matches_wins_in_any_case():
    patterns = OwnPatterns((("shop.*", True), ("Shop.Logging.dll", False)))
    assert list(map(patterns.is_own, ["Shop.Core", "Shop.Logging", "Shop"])) == [True, False, None]


def test_a_file_without_assemblies_goes_by_namespaces_and_a_method_is_no_pattern(tmp_path):
    (file := tmp_path / "a.folded").write_text("Azure.Bicep.Emit::Write;Jint.Engine::Run 5\n")

    def first(*flags):
        return run("dotnet-profile", "--from", file, "--json", *flags).reports[0]["application"][0]["method"]

    assert first() == "Jint.Engine::Run"
    assert first("--app", "Azure.Bicep", "--library", "jint") == "Azure.Bicep.Emit::Write"
    assert "not the name of one assembly" in run("dotnet-profile", "--from", file, "--app", "A::B", status=2).stderr
