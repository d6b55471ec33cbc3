"""A profile and a probe on arm64, under emulation. tests/matrix has the known answers of every command."""

import json
import re

import pytest

from harness import arm64, dotnet
from harness.probes import Report
from harness.programs import Result

# One target and no pytest, since each start takes many seconds there.
IN_GUEST = """
import json
from harness import arm64, dotnet, probes, programs
dotnet.dotnet_command = arm64.dotnet_command
with probes.probed(**probes.UNTIERED) as target:
    target.ask("static+ready+looping 1")
    with programs.Tool("dotnet-profile", "-U", "-F", 499, target.pid) as tool:
        target.ask("looping 1000")
    report = probes.probe(target, "Probed::Plain", "System.IO.Directory::Exists", orders=["static+ready 101"])
print(json.dumps([tool.result.stdout, tool.result.stderr, report.content]))
"""


@pytest.mark.timeout(600)
def test_a_profile_and_a_probe_from_a_wheel(tmp_path):
    python = arm64.install(dotnet.build_wheel(tmp_path))
    arm64.dotnet_command(dotnet.compile_csharp("Probed.cs"))
    *output, content = json.loads(arm64.run_in_guest("6.1-arm64", [python, "-c", IN_GUEST], timeout=500))
    profile, report = Result([], 0, *output), Report(content)

    looping = {stack: weight for stack, weight in profile.folded.items() if stack[-1] == "Demo.Probed::Looping"}
    assert sum(looping.values()) > max(50, 0.8 * sum(profile.folded.values()))
    assert all({"Demo.Probed::Main", "Demo.Probed::Obey"} < set(stack) for stack in looping)
    assert "warning" not in profile.stderr
    assert float(re.search(r"([\d.]+)% of stacks reach", profile.stderr)[1]) > 99
    assert [(method["calls"], method["exact"]) for method in report.methods] == [(101, True)] * 2
    assert report.callers("::Plain") == {"Demo.Probed::CallPlain": 101}
    assert report.callers("::Exists") == {"Demo.Probed::CallFramework": 101}
