"""A service that dies and is restarted at once, a hundred times."""

import os

import pytest

from dotnet_bpf.analysis.endings import death_method
from harness import dotnet
from harness.deaths import restart_at_once

METHODS = ["Dying::Reserve", "Dying::Even", "Dying::ParseGarbage", "Dying::Panic", "Dying::Quit"]


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_each_restart_succeeds_and_each_death_is_explained(version, tmp_path):
    restart_at_once(version, 1, tmp_path / "lock")
    descriptors = len(os.listdir("/proc/self/fd"))
    assert list(map(death_method, restart_at_once(version, 100, tmp_path / "lock"))) == METHODS * 20
    assert len(os.listdir("/proc/self/fd")) == descriptors
