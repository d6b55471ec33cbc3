"""The main jobs of a page that has one event, in both browsers."""

import pytest
from selenium.webdriver import Keys

from dotnet_bpf.model import Diagnostic, Unit, WarningCode
from harness.profiles import HOSTILE, profile_of, shop
from harness.tab import ROW

pytestmark = pytest.mark.both_browsers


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
    assert tab.press(Keys.DOWN, "n") == "System.String::Concat: 199 samples (19.9%)"
    for query, result in (("Cart|Concat", "811 samples"), ("Pay(int", "300 samples"), ("nothing", "No match")):
        assert result in tab.search(query)


def test_reverse_puts_callers_below_the_leaves(tab):
    tab.find("#reverse").click()
    assert tab.point(0.1, 1) == "System.String::Concat: 410 samples (41.0%)"
    assert tab.point(0.1, 2) == "Shop.Größe<T>::Pay(int32): 211 samples (21.1%)"
    assert tab.point(0.3, 2) == "Shop.Cart::Add (Cart.cs:12): 199 samples (19.9%)"
    tab.press("r")
    assert tab.point(0.1, 1) == "Shop.App::Main: 980 samples (98.0%)"


def test_the_table_sorts_and_leads_to_a_methods_callers(tab):
    assert tab.rows()[0] == ["600", "60.0%", "600", "60.0%", "Shop.Cart::Add", "Shop"]
    tab.show_list("all")
    assert tab.rows()[1] == ["401", "40.1%", "600", "60.0%", "Shop.Cart::Add", "Shop"]
    tab.find("th:nth-child(3) button").click()
    assert tab.rows()[0][4] == "Shop.App::Main"
    tab.click_row("write")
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
    tab.open(profile)
    assert tab.point(0.04, 2) == f"{HOSTILE}: 80 samples (8.0%)"
    assert all(HOSTILE in tab.find(place).text for place in ("#tip", "h1", "#caveats", "tbody"))
    assert tab.driver.find_elements("tag name", "b") == []


def test_the_end_of_a_deep_stack_can_be_reached(tab):
    tab.open(profile_of({"f;" * 599 + "last": 2048}, Unit.BYTES))
    assert tab.rows()[1][:4] == ["0 B", "0.0%", "2.00 KiB", "100.0%"]
    tab.settle()
    tab.driver.execute_script("arguments[0].scrollTop = 1e6", tab.find("#graph"))
    last_row = tab.find("#canvas").rect["height"] / ROW - 2
    assert tab.point(0.5, last_row) == "last: 2.00 KiB (100.0%)"


def test_a_difference_shows_growth_and_what_is_gone(tab):
    before, after = profile_of({"a": 10, "b": 30, "gone": 10}), profile_of({"a": 35, "b": 15})
    tab.compare(before, after)
    assert tab.point(0.3, 1) == "a: 10 samples (20.0%) before, 35 samples (70.0%) after: +25"
    (red, _, less_blue), (less_red, _, blue) = tab.colour(0.6, 1), tab.colour(0.9, 1)
    assert red > less_blue and blue > less_red
    assert [row[0] for row in tab.rows()] == ["+25", "-15", "-10"] and tab.names() == ["a", "b", "gone"]
    tab.find("#before").click()
    assert tab.point(0.9, 1).startswith("gone: 10 samples")


def test_an_empty_profile_survives_every_key(tab):
    tab.open(profile_of({}))
    tab.press(*"rcnbet?", Keys.DOWN, Keys.LEFT, Keys.UP, Keys.ENTER, Keys.BACKSPACE, Keys.ESCAPE, "/", "x", Keys.ENTER)
    assert "0 samples" in tab.find("header").text
    assert tab.text("#notice") == "There are no stacks to show."


def test_a_reload_and_a_colleague_get_the_view(tab):
    tab.press("r")
    tab.point(0.1, 1, click=True)
    tab.search("cart::")
    tab.click("th:nth-child(3) button")
    for arrive in (tab.reload, lambda: tab.load(tab.html, tab.view)):
        arrive()
        assert tab.point(0.9, 2) == "Shop.Cart::Add (Cart.cs:12): 199 samples (19.9%)"
        assert tab.find("#search").get_property("value") == "cart::"
        assert tab.names() == ["Shop.Cart::Add"]
        assert tab.texts("th [aria-pressed=true]") == ["Total", "Total %"]


def test_back_and_forward_go_through_the_views_with_one_step_for_a_search(tab):
    tab.point(0.8, 2, click=True)
    tab.search("concat")
    tab.travel(-1)
    assert (tab.find("#search").get_property("value"), tab.text("#matched")) == ("", "")
    assert tab.point(0.02, 2).startswith("Shop.Größe<T>::Pay")
    tab.travel(-1)
    assert tab.point(0.02, 2).startswith(HOSTILE)
    tab.travel(2)
    assert tab.find("#search").get_property("value") == "concat"
    assert tab.text("#matched").startswith("Matched 410 samples")


def test_the_theme_is_remembered(tab):
    light = tab.find("body").value_of_css_property("background-color")
    tab.click("#theme")
    dark = tab.find("body").value_of_css_property("background-color")
    tab.reload()
    assert tab.find("body").value_of_css_property("background-color") == dark != light


def test_weights_of_every_size_arrive_exactly(tab):
    weights = [1, 30, 31, 32, 960, 961, 31**4, 2**32, 2**52 + 1]
    tab.open(profile_of({f"f{weight}": weight for weight in weights}))
    assert [row[0] for row in tab.rows()] == [f"{weight:,}" for weight in reversed(weights)]
