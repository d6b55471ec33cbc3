"""The systemd unit in examples/."""

import re
import subprocess

from dotnet_bpf.cli.profile.command import build_parser
from harness import programs
from harness.dotnet import ROOT

UNIT = ROOT / "examples" / "dotnet-profile.service"


def test_systemd_accepts_it(tmp_path):
    here = re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={programs.installed('dotnet-profile')}", UNIT.read_text())
    (tmp_path / UNIT.name).write_text(here)
    done = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", tmp_path / UNIT.name], capture_output=True, text=True
    )
    assert done.returncode == 0 and UNIT.name not in done.stderr, done.stderr


def test_its_options_are_the_commands():
    _, *words, _ = re.search(r"(?m)^ExecStart=(.*)", UNIT.read_text())[1].split()
    options = build_parser().parse_args(words)
    assert options.all and options.interval and options.push
