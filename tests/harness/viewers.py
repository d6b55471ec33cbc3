"""Other people's readers of our outputs: two browsers, `go tool pprof` and speedscope."""

import base64
import contextlib
import re
import shutil
import subprocess

import pytest

from harness import dotnet

SPEEDSCOPE = dotnet.DEPS / "speedscope" / "node_modules" / "speedscope" / "dist" / "release"


def _program(name, *other_places):
    found = shutil.which(name) or next((str(place) for place in other_places if place.exists()), None)
    return found or pytest.skip(f"{name} is not installed; run `sudo make test`")


@contextlib.contextmanager
def chromium(width=1280, height=900):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium")
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", f"--window-size={width},{height}"):
        options.add_argument(argument)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")  # the page has to work offline
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver"))) as driver:
        yield driver


@contextlib.contextmanager
def firefox(width=1280, height=900):
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr")
    for argument in ("--headless", f"--width={width}", f"--height={height}"):
        options.add_argument(argument)
    options.set_preference("network.dns.disabled", True)  # the page has to work offline
    service = webdriver.FirefoxService(_program("geckodriver", dotnet.DEPS / "geckodriver" / "bin" / "geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        yield driver


def pprof(*arguments):
    go = _program("go", dotnet.DEPS / "go" / "bin" / "go")
    done = subprocess.run([go, "tool", "pprof", *map(str, arguments)], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def pprof_stacks(path, *options):
    """Weights by stack, root first, as pprof reads them."""
    stacks = {}
    for block in re.split(r"-+\+-+\n", pprof("-traces", "-unit=microseconds", *options, path))[1:-1]:
        weight, frames = re.fullmatch(r" *(\d+)\S* +(.*)\n", block, re.DOTALL).groups()
        stack = tuple(frame.strip().removesuffix(" (inline)") for frame in reversed(frames.split("\n")))
        stacks[stack] = stacks.get(stack, 0) + int(weight)
    return stacks


def speedscope_folder():
    if not SPEEDSCOPE.exists():
        pytest.skip("speedscope is not installed; run `sudo make test`")
    return SPEEDSCOPE


def open_in_speedscope(driver, data, folder):
    """Has speedscope itself import a file, and returns the name that it read."""
    from selenium.webdriver.support.wait import WebDriverWait

    loader = folder / "load.js"
    loader.write_text(f"speedscope.loadFileFromBase64('x.speedscope.json', '{base64.b64encode(data).decode()}')")
    driver.get(f"{(speedscope_folder() / 'index.html').as_uri()}#localProfilePath={loader}")
    WebDriverWait(driver, 170).until(lambda _: driver.title.endswith(" - speedscope"))
    return driver.title.removesuffix(" - speedscope")
