"""The search, the table and the callers, in the cases that are easy to get wrong."""

from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from dotnet_bpf.model import Labels
from harness.profiles import labelled, profile_of
from harness.tab import ROW

NAMES = {
    "Shop.App::Main;[continuation];Shop.Catalog::SearchAsync": 20,
    "Shop.App::Main;[unknown]": 5,
    "Shop.App::Main;Shop.Cart`1+Line::Add(int32[])": 30,
    "Shop.App::Main;Shop.Api::Round|3_1": 45,
}
# Depths and weights. The last ones are so narrow that a step to them zooms, which lengthens the text beside the button.
MATCHES = [(12, 900), (60, 800), (0, 700), (9, 2), (90, 1)]
LONG = "Microsoft.AspNetCore.Server.Kestrel.Core.Internal.Http.HttpProtocol.Features.Deeply.Nested." * 2 + "Io::Flush"


def test_a_search_finds_a_name_as_it_is_typed(tab):
    tab.open(profile_of(NAMES))
    weights = {
        **{"[unknown]": 5, "[continuation]": 20, "[unknown]|[continuation]": 25, "int32[]": 30, "Round|3": 45},
        **{"Catalog.SearchAsync": 20, " SearchAsync ": 20, "cart.line.add": 30, "+": 30},
        **{"/(Add|Async)\\b/": 50, "^Shop.C": 50, "catalog.*async": 20},
    }
    for query, weight in weights.items():
        assert tab.search(query) == f"Matched {weight} samples ({weight}.0%)", query
    for query in ("[truncated]", "searchASYNC", "qq|zz"):
        assert tab.search(query) == "No match", query
    assert tab.search("/(/") == "No match, and not a valid regular expression"


def test_the_matched_share_tells_the_zoom_from_the_whole(tab):
    tab.search("concat")
    tab.point(0.8, 2, click=True)
    assert tab.text("#matched") == "Matched 410 samples (41.0%) in all; in the zoom, 211 samples (70.3%)"
    tab.press("r")
    tab.point(0.1, 1, click=True)
    assert tab.search("cart") == "Matched 600 samples (60.0%) in all; in the zoom, 199 samples (48.5%)"


def test_escape_in_the_box_ends_the_search(tab):
    plain, names = tab.colour(0.1, 3), tab.names()
    tab.press("/", "concat", Keys.ESCAPE)
    assert (tab.find("#search").get_property("value"), tab.text("#matched"), tab.view) == ("", "", "")
    assert (tab.colour(0.1, 3), tab.names()) == (plain, names)


def test_the_search_is_on_after_a_visit_to_another_page(tab):
    tab.search("concat")
    tab.driver.get("about:blank")
    tab.driver.back()
    assert tab.find("#search").get_property("value") == "concat"
    assert (tab.text("#matched"), tab.names()) == ("Matched 410 samples (41.0%)", ["System.String::Concat"])


def test_matches_are_counted_and_stepped_through_both_ways(tab):
    tab.open(profile_of({"a;x": 50, "b;x": 30, "c;x": 20}))
    tab.search("x")
    assert tab.text("#place") == "3 matches"
    for button, place, weight in (("next", 1, 50), ("next", 2, 30), ("previous", 1, 50), ("previous", 3, 20)):
        tab.click(f"#{button}")
        assert (tab.text("#place"), tab.text("#status")) == (f"{place} of 3", f"x: {weight} samples ({weight}.0%)")
    assert tab.press("n", shift=True).startswith("x: 30 samples")
    tab.press("/")
    assert tab.press(Keys.ENTER, shift=True).startswith("x: 50 samples")


@pytest.mark.parametrize("compared", [False, True])
def test_the_end_of_a_name_and_the_legend_show_at_every_width(tab, compared):
    profile = profile_of({LONG: 10**7})
    tab.compare(profile_of({"old": 1}), profile) if compared else tab.open(profile)
    # What is at the place of the name's last letters, if they are in the window at all.
    end_is_visible = """const name = document.querySelector('td.name bdi'), text = name.firstChild, end = new Range();
        name.scrollIntoView({block: 'center', inline: 'end'});
        name.parentNode.scrollLeft = 0;
        end.setStart(text, text.length - 9);
        end.setEnd(text, text.length);
        const {left, right, top} = end.getBoundingClientRect();
        return [left + 1, right - 1].every(x => document.elementFromPoint(x, top + 5) === name)"""
    for size in ((1280,), (960,), (800,), (640,), (640, 400, 2), (390,)):
        tab.resize(*size)
        assert tab.run(end_is_visible), size
        assert tab.find("th.name").rect["width"] >= 0.45 * size[0], size
        legend = tab.find("#legend")
        assert legend.is_displayed() and legend.rect["x"] + legend.rect["width"] <= size[0], size
        assert tab.run("return document.documentElement.scrollWidth") <= size[0], size
        assert tab.find("#graph").rect["height"] > 150, size


def test_sorting_and_searching_show_the_first_row(tab):
    tab.open(profile_of({f"main;method{number}": number for number in range(1, 90)}))
    for change in (lambda: tab.click("th:nth-child(3) button"), lambda: tab.search("method")):
        assert tab.run(
            "const table = arguments[0]; table.scrollTop = 400; return table.scrollTop", tab.find("#methods")
        )
        change()
        assert tab.find("#methods").get_property("scrollTop") == 0


def test_c_acts_on_the_frame_that_is_named(tab):
    tab.point(0.5, 1, click=True)
    tab.point(0.8, 2)
    assert tab.text("#tip").startswith("Shop.Größe<T>::Pay")
    tab.press("c")
    assert tab.point(0.5, 0).startswith("callers of Shop.Größe<T>::Pay")
    tab.press(Keys.ESCAPE)
    tab.point(0.8, 2)
    assert tab.press(Keys.LEFT).startswith("Shop.Cart::Add") and not tab.find("#tip").is_displayed()
    tab.press("c")
    assert tab.point(0.5, 0).startswith("callers of Shop.Cart::Add")


def test_the_mouse_leads_to_the_callers_and_back_to_the_zoom(tab):
    tab.show_list("all")
    tab.point(0.8, 2, click=True)
    for enter, name in ((lambda: tab.click("#callers"), "Shop.Größe"), (lambda: tab.click_row("write"), "write")):
        enter()
        assert tab.point(0.5, 0).startswith(f"callers of {name}")
        tab.point(0.1, 1, click=True)
        assert tab.text("#callers") == "Close callers"
        tab.click("#callers")
        assert tab.point(0.02, 2) == "Shop.Größe<T>::Pay(int32): 300 samples (30.0%)"


def test_a_deep_zoom_is_in_sight_after_a_reload(tab):
    tab.open(profile_of({"f;" * 99 + "deep;leaf": 1, "other": 10**5}))
    tab.search("deep")
    tab.press("n")
    tab.reload()
    assert {"deep", "leaf"} <= set(tab.painted_labels())


def test_a_url_that_makes_no_sense_shows_the_whole_profile(tab):
    tab.load(tab.html, "event=x&time=9-1&thread=1&zoom=a.b&callers=constructor&widths=before&sort=%&__proto__=1")
    assert tab.point(0.4, 2) == "Shop.Cart::Add (Cart.cs:12): 600 samples (60.0%)"
    assert "has no width here" in tab.text("#notice")


@pytest.mark.parametrize("size", [(390, 660), (640, 400, 2), (1100, 700)], ids=["phone", "zoomed", "laptop"])
def test_each_match_comes_into_sight_while_the_button_stays_under_the_pointer(tab, size):
    stacks = {f"caller{n};{'f;' * depth}match": weight for n, (depth, weight) in enumerate(MATCHES)}
    profile = labelled({Labels(): stacks, Labels(tid=1): {"other": 5000}}, duration_ns=10**9, slice_ms=100)
    tab.open(profile, *(replace(profile, recording=replace(profile.recording, event=name)) for name in "abc"))
    tab.resize(*size)
    tab.search("match")
    button = tab.area("#next")
    for place, (depth, _) in enumerate(MATCHES, 1):
        tab.click_at(button["x"] + 5, button["y"] + 5)
        assert (tab.text("#place"), tab.area("#next")) == (f"{place} of {len(MATCHES)}", button)
        top = tab.area("#graph")["top"]
        row = top + (depth + 2) * ROW - tab.find("#graph").get_property("scrollTop")
        assert max(0, top) - 1 <= row <= min(tab.area("footer")["top"], tab.area("#graph")["bottom"]) - ROW, place


@pytest.mark.both_browsers
def test_enter_zooms_after_a_click_on_a_button_and_presses_one_that_keys_led_to(tab):
    for button in ("#theme", "th:nth-child(3) button"):
        tab.load(tab.html)
        tab.click(button)
        theme = tab.find("html").get_attribute("class")
        tab.press(Keys.DOWN, Keys.ENTER)
        assert "zoom=" in tab.view and tab.find("html").get_attribute("class") == theme
    tab.press(Keys.TAB, shift=True)
    tab.press(Keys.ENTER)
    assert tab.driver.switch_to.active_element == tab.find("#help") and tab.find("#notes").is_displayed()


def test_the_graph_has_a_focus_ring_and_help_has_every_key(tab):
    tab.press("?", "/")
    assert tab.find("#graph").value_of_css_property("outline-style") == "none"
    tab.press(Keys.DOWN)
    assert tab.find("#graph").value_of_css_property("outline-style") == "solid"
    letters = tab.run("return Object.keys(keys).filter(key => /^[a-z]$/.test(key))")
    assert "b" in letters and set(letters) <= {key.lower() for key in tab.texts("kbd")}
    assert "↓ leave the search box" in tab.text("#notes")
