"""The systemd units in examples/."""

import re
import subprocess

import pytest

from dotnet_bpf.cli.profile import command as profile
from dotnet_bpf.cli.recorder import command as recorder
from harness import programs
from harness.dotnet import ROOT


def unit_of(command):
    return (ROOT / "examples" / f"{command}.service").read_text()


def options_of(command, parser):
    _, *words, _ = re.search(r"(?m)^ExecStart=(.*)", unit_of(command))[1].split()
    return parser.parse_args(words)


@pytest.mark.parametrize("command", ["dotnet-profile", "dotnet-recorder"])
def test_systemd_accepts_it(command, tmp_path):
    unit = tmp_path / f"{command}.service"
    unit.write_text(re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={programs.installed(command)}", unit_of(command)))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr


def test_their_options_are_the_commands():
    pushing = options_of("dotnet-profile", profile.build_parser())
    recording = options_of("dotnet-recorder", recorder.build_parser())
    assert pushing.all and pushing.interval and pushing.push and recording.all and recording.output
