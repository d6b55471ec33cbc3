"""A profile and a probe on arm64, under emulation. tests/matrix has the known answers of every command."""

import pytest

from dotnet_bpf.kernel.bpf.sources import Variant
from harness import arm64, dotnet

ANSWERS = "test_event[glibc-cpu-clock]", "test_every_call_of_jit_and_precompiled_code[glibc]"


@pytest.mark.timeout(600)
def test_a_profile_and_a_probe_from_a_wheel(tmp_path):
    python = arm64.install(dotnet.build_wheel(tmp_path))
    arm64.compile_programs([Variant("sample"), Variant("probe")])
    for source in "Busy.cs", "Probed.cs":
        arm64.dotnet_command(dotnet.compile_csharp(source))
    tests = [f"tests/live/test_known_answers.py::{name}" for name in ANSWERS]
    assert "2 passed" in arm64.run_in_guest(arm64.TESTED_IN_CI, [python, *arm64.PYTEST, *tests], timeout=500)
