"""The page's tests run in Chromium, and those marked with `both_browsers` in Firefox too."""

import contextlib
import functools

import pytest

from harness import viewers
from harness.profiles import shop
from harness.tab import Tab

_open_browsers = contextlib.ExitStack()


@functools.cache
def _browser(name):
    return _open_browsers.enter_context(getattr(viewers, name)())


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """A browser is slow to start, so this folder's tests share one. It does not outlast them."""
    if nextitem is None or nextitem.path.parent != item.path.parent:
        _browser.cache_clear()
        _open_browsers.close()


def pytest_generate_tests(metafunc):
    both = metafunc.definition.get_closest_marker("both_browsers")
    metafunc.parametrize("browser", ["chromium", "firefox"] if both else ["chromium"])


@pytest.fixture
def tab(browser, tmp_path):
    driver = _browser(browser)
    tab = Tab(driver, tmp_path)
    tab.open(shop())
    yield tab
    errors = tab.errors()
    tab.run("localStorage.clear()")
    if driver.name == "chrome":
        driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert errors == []
