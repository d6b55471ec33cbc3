"""The page in a real browser, driven by the mouse and the keys."""

import pytest
from selenium.webdriver import ActionChains, Keys

from dotnet_bpf.model import Diagnostic, Unit, WarningCode
from dotnet_bpf.report import speedscope
from dotnet_bpf.report.flamegraph import page
from dotnet_bpf.report.style import Style
from harness import viewers
from harness.profiles import HOSTILE, profile_of, shop

ROW = 18


class Page:
    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder

    def open(self, data):
        (self.folder / "page.html").write_bytes(data)
        self.driver.get((self.folder / "page.html").as_uri())

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def rows(self):
        cells = "return [...document.querySelectorAll('tbody tr')].map(row => [...row.cells].map(c => c.textContent))"
        return self.driver.execute_script(cells)

    def settle(self):
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def point(self, across, row, click=False):
        """Moves to a fraction of the graph's width, and returns what the page says is there."""
        self.settle()
        area, actions = self.find("canvas").rect, ActionChains(self.driver, duration=0)
        x, y = area["x"] + across * area["width"], area["y"] + (row + 0.5) * ROW
        actions.w3c_actions.pointer_action.move_to_location(x, y)
        (actions.click() if click else actions).perform()
        return self.find("#status").text

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()
        return self.find("#status").text

    def colour(self, across, row):
        self.settle()
        script = "const [c, x, y] = arguments; return [...c.getContext('2d').getImageData(x * c.width, y, 1, 1).data]"
        return self.driver.execute_script(script, self.find("canvas"), across, row * ROW + 1)[:3]


@pytest.fixture(scope="module")
def driver():
    with viewers.browser() as driver:
        yield driver


@pytest.fixture
def tab(driver, tmp_path):
    tab = Page(driver, tmp_path)
    tab.open(page.write(shop(), Style()))
    yield tab
    assert driver.get_log("browser") == []


def test_it_states_what_was_measured_and_lost(tab):
    header = tab.find("header").text
    for fact in ("Shop (pid 4242): cpu-clock", "1,000 samples in 10.0 s", "in no stack: 3", "Stacks lost: 7 samples"):
        assert fact in header


def test_a_click_zooms_and_escape_resets(tab):
    assert tab.point(0.4, 2) == "Shop.Cart::Add (Cart.cs:12): 600 samples (60.0%)"
    tab.point(0.8, 2, click=True)
    assert tab.point(0.02, 2) == "Shop.Größe<T>::Pay(int32): 300 samples (30.0%)"
    assert tab.point(0.9, 4) == "vfs_write: 89 samples (8.9%)"
    tab.press(Keys.ESCAPE)
    assert tab.point(0.4, 2).startswith("Shop.Cart::Add")


def test_search_gives_the_share_and_counts_no_stack_twice(tab):
    plain = tab.colour(0.1, 3)
    tab.press("/", "concat")
    assert tab.find("#matched").text == "Matched 410 samples (41.0%)"
    assert tab.colour(0.1, 3) != plain
    assert [row[4] for row in tab.rows()] == ["System.String::Concat"]
    assert tab.press(Keys.ENTER) == "System.String::Concat: 211 samples (21.1%)"
    assert tab.press("n") == "System.String::Concat: 199 samples (19.9%)"
    for query, result in (("Cart|Concat", "811 samples"), ("Pay(int", "300 samples"), ("nothing", "No match")):
        tab.press("/", query)
        assert result in tab.find("#matched").text
        tab.press(Keys.ENTER)


def test_reverse_puts_callers_below_the_leaves(tab):
    tab.find("#reverse").click()
    assert tab.point(0.1, 1) == "System.String::Concat: 410 samples (41.0%)"
    assert tab.point(0.1, 2) == "Shop.Größe<T>::Pay(int32): 211 samples (21.1%)"
    assert tab.point(0.3, 2) == "Shop.Cart::Add (Cart.cs:12): 199 samples (19.9%)"
    tab.press("r")
    assert tab.point(0.1, 1) == "Shop.App::Main: 980 samples (98.0%)"


def test_the_table_sorts_and_leads_to_a_methods_callers(tab):
    assert tab.rows()[1] == ["401", "40.1%", "600", "60.0%", "Shop.Cart::Add", "Shop"]
    tab.find("th:nth-child(3) button").click()
    assert tab.rows()[0][4] == "Shop.App::Main"
    tab.find("tr:has(td[title=write])").click()
    assert tab.point(0.5, 0) == "callers of write: 102 samples (10.2%)"
    assert tab.point(0.95, 2) == "[truncated]: 13 samples (1.3%)"


def test_keys_move_zoom_and_switch_the_theme(tab):
    assert tab.press(Keys.DOWN, Keys.DOWN, Keys.RIGHT).startswith("Shop.Größe<T>::Pay")
    tab.press(Keys.ENTER)
    assert tab.point(0.02, 2).startswith("Shop.Größe<T>::Pay")
    light = tab.colour(0.5, 3), tab.find("body").value_of_css_property("background-color")
    tab.press("d")
    assert sum(tab.colour(0.5, 3)) < sum(light[0])
    assert tab.find("body").value_of_css_property("background-color") != light[1]


def test_each_kind_of_code_has_its_colour(tab):
    places = [(0.5, 1), (0.1, 3), (0.93, 3), (0.93, 4)]  # application, framework, native, kernel
    assert [colour.index(max(colour)) for colour in (tab.colour(*place) for place in places)] == [0, 2, 1, 0]


def test_markup_in_a_name_stays_text(tab):
    profile = shop()
    profile.recording.process = HOSTILE
    profile.recording.diagnostics.append(Diagnostic(WarningCode.RECORDED, HOSTILE))
    tab.open(page.write(profile, Style()))
    assert tab.point(0.04, 2) == f"{HOSTILE}: 80 samples (8.0%)"
    assert all(HOSTILE in tab.find(place).text for place in ("#tip", "h1", "#caveats", "tbody"))
    assert tab.driver.find_elements("tag name", "b") == []


def test_the_end_of_a_deep_stack_can_be_reached(tab):
    tab.open(page.write(profile_of({"f;" * 599 + "last": 2048}, Unit.BYTES), Style()))
    assert tab.rows()[1][:4] == ["0 B", "0.0%", "2.00 KiB", "100.0%"]
    tab.settle()
    tab.driver.execute_script("arguments[0].scrollTop = 1e6", tab.find("#graph"))
    last_row = tab.find("canvas").rect["height"] / ROW - 2
    assert tab.point(0.5, last_row) == "last: 2.00 KiB (100.0%)"


def test_a_difference_shows_growth_and_what_is_gone(tab):
    before, after = profile_of({"a": 10, "b": 30, "gone": 10}), profile_of({"a": 35, "b": 15})
    tab.open(page.write_difference(before, after, Style()))
    assert tab.point(0.3, 1) == "a: 10 samples (20.0%) before, 35 samples (70.0%) after: +25"
    (red, _, less_blue), (less_red, _, blue) = tab.colour(0.6, 1), tab.colour(0.9, 1)
    assert red > less_blue and blue > less_red
    assert [(row[0], row[6]) for row in tab.rows()] == [("+25", "a"), ("-15", "b"), ("-10", "gone")]
    tab.find("#before").click()
    assert tab.point(0.9, 1).startswith("gone: 10 samples")


def test_an_empty_profile_survives_every_key(tab):
    tab.open(page.write(profile_of({}), Style()))
    tab.press(*"rcnbt?", Keys.DOWN, Keys.LEFT, Keys.UP, Keys.ENTER, Keys.BACKSPACE, Keys.ESCAPE, "/", "x", Keys.ENTER)
    assert "0 samples" in tab.find("header").text


def test_speedscope_itself_opens_our_file(driver, tmp_path):
    name = viewers.open_in_speedscope(driver, speedscope.write([shop()], Style()), tmp_path)
    assert name.startswith("Shop (pid 4242): cpu-clock")
    driver.get_log("browser")  # its own complaints are not ours
