"""Tests under live/ need root and the runtimes. Without them they skip, and CI turns a skip into a failure."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from harness import arm64, dotnet

if arm64.IS_HERE:
    dotnet.dotnet_command = arm64.dotnet_command

LIVE = Path(__file__).parent / "live"
NO_HARDWARE = "no hardware"  # a skip whose reason starts with this is allowed in CI

# Background jobs ignore Ctrl-C, and nohup a hangup. The programs under test would inherit that, but not a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        if item.get_closest_marker("statistical"):
            item.add_marker(pytest.mark.flaky(reruns=2))
        if item.get_closest_marker("checkered"):
            number = cases[item.function] = cases[item.function] + 1
            if number % 4 in (1, 0):  # so that each value of the parameter that changes fastest has its turn
                item.add_marker(pytest.mark.thorough)


def pytest_runtest_setup(item):
    if LIVE in item.path.parents:
        if os.geteuid() != 0:
            pytest.skip("live tests need root")
        if not dotnet.DEPS.exists():
            pytest.skip("the runtimes are not installed; run `sudo make test`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and NO_HARDWARE not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
