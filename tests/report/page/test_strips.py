"""The page of several events with a timeline."""

import pytest
from selenium.webdriver import Keys

from dotnet_bpf.model import Labels, Unit
from dotnet_bpf.report.flamegraph import page
from dotnet_bpf.report.style import Style, Trigger
from harness.profiles import HOSTILE, labelled, profile_of
from harness.tab import STRIP

WORKERS = Labels(7, "Shop", 11, "worker"), Labels(7, "Shop", 12, "worker")
TIMER, OTHER = Labels(7, "Shop", 13, "timer"), Labels(8, "Bank", 21, HOSTILE)


def recording():
    """Ten seconds. Two workers do A for 2 s and then B, while a timer forces a GC in the middle of each second."""
    cpu, alloc, gc = {}, {}, {}
    for ms in range(0, 10_000, 100):
        phase = "Shop.App::A" if ms < 2000 else "Shop.App::B"
        cpu |= {
            who._replace(time_ms=ms): {f"main;{phase}": weight} for who, weight in zip(WORKERS, (5, 3), strict=True)
        }
        cpu[OTHER._replace(time_ms=ms)] = {"other": 2}
        alloc[WORKERS[0]._replace(time_ms=ms)] = {f"main;{phase};new": 1024}
        if ms % 1000 == 500:
            gc[TIMER._replace(time_ms=ms)] = {"timer;[gen 2, induced]": 20_000}
    events = (cpu, Unit.SAMPLES, "cpu-clock"), (alloc, Unit.BYTES, "alloc"), (gc, Unit.MICROSECONDS, "gc")
    return [labelled(*event, duration_ns=10 * 10**9, slice_ms=100) for event in events]


@pytest.fixture
def tab(tab):
    tab.open(*recording())
    return tab


def own_weights(tab):
    return {row[4]: row[0] for row in tab.rows() if not row[0].startswith("0")}


def marked(tab, across):
    """Whether the first strip has the mark of a GC pause there."""
    red, green, _ = tab.pixels("#strips", across, 2)[0]
    return red > green + 60


@pytest.mark.both_browsers
def test_the_graph_and_the_table_follow_a_drag(tab):
    tab.show_list("all")
    tab.drag(0.005, 0.195)
    assert (tab.view, own_weights(tab)) == ("time=0-2&list=all", {"Shop.App::A": "160", "other": "40"})
    assert tab.point(0.5, 2) == "Shop.App::A: 160 samples (80.0%)"
    assert tab.text("#selected") == "Selected 200 samples, 20.0% of the recording"
    tab.drag(0.495, 0.205, strip=2)  # backwards, and on another event's strip
    assert (tab.view, own_weights(tab)) == ("time=2-5&list=all", {"Shop.App::B": "240", "other": "60"})
    assert tab.texts("#events small") == ["300", "30.00 KiB", "60.00 ms"]
    tab.travel(-1)
    assert "Shop.App::A" in tab.names()
    tab.click("#whole")
    assert own_weights(tab) == {"Shop.App::A": "160", "Shop.App::B": "640", "other": "200"}


@pytest.mark.both_browsers
def test_the_url_holds_the_event_the_stretch_the_thread_and_the_zoom(tab):
    tab.drag(0.105, 0.395)
    tab.choose("thread", "worker (tid 11)")
    tab.point(0.1, 2, click=True)
    tab.click("#events button:nth-child(2)")
    tab.load(tab.html, tab.view)
    assert tab.text("h1") == "alloc"
    assert tab.point(0.5, 0) == "all, 1 to 4 s, thread worker (tid 11): 30.00 KiB (100.0%)"
    assert tab.point(0.9, 2) == "Shop.App::A: 10.00 KiB (33.3%)"
    assert tab.find("#filter-thread").get_property("value") == "worker (tid 11)"


def test_the_graph_follows_before_the_button_is_released(tab):
    tab.drag(0.005, 0.195, release=False)
    tab.settle()
    assert "Shop.App::B" not in tab.names() and tab.view == ""
    assert tab.texts("#tip div") == ["0 to 2 s", "cpu-clock: 200 samples", "alloc: 20.00 KiB", "GC pauses: 40.00 ms"]
    tab.driver.execute("clearActionState")


def test_pauses_are_marked_at_their_times_for_every_thread_of_their_process(tab):
    places = [(slot + 0.5) / 100 for slot in range(20)]
    assert [slot for slot, across in enumerate(places) if marked(tab, across)] == [5, 15]
    tab.choose("thread", "worker (tid 12)")
    assert marked(tab, 0.055)
    tab.choose("process", "Bank (pid 8)")
    assert not marked(tab, 0.055)


def test_filters_list_shares_and_combine(tab):
    listed = ["worker (all 2): 80.0%", "worker (tid 11): 50.0%", "worker (tid 12): 30.0%", f"{HOSTILE} (tid 21): 20.0%"]
    assert tab.texts("#filter-thread option") == ["Every thread", *listed, "timer (tid 13): 0.0%"]
    assert tab.driver.find_elements("css selector", "b, #filter-state") == []
    tab.choose("thread", "worker (all 2)")
    assert own_weights(tab) == {"Shop.App::A": "160", "Shop.App::B": "640"}
    tab.choose("process", "Bank (pid 8)")
    assert (tab.rows(), tab.text("#notice")) == ([], "There are no stacks to show in this selection.")
    tab.choose("thread", "")
    assert own_weights(tab) == {"other": "200"}


def test_a_zoom_outlives_a_stretch_that_lacks_its_frame(tab):
    tab.point(0.05, 2, click=True)
    tab.drag(0.505, 0.595)
    assert tab.point(0.5, 2).startswith("Shop.App::B") and "nearest above" in tab.text("#notice")
    tab.drag(0.105, 0.595)
    assert tab.point(0.9, 2).startswith("Shop.App::A") and not tab.find("#notice").is_displayed()


def test_one_slice_of_ten_minutes_can_be_seen_and_selected(tab):
    weights = {Labels(time_ms=ms): {"steady": 1} for ms in range(0, 600_000, 100)}
    weights[Labels(time_ms=300_300)] = {"spike": 50}
    tab.open(labelled(weights, duration_ns=600 * 10**9, slice_ms=100))
    near_the_top = tab.pixels("#strips", 0.49, STRIP // 3, 20)
    assert 1 <= sum(blue > red + 60 for red, _, blue in near_the_top) <= 2
    tab.find("#from").send_keys("300", Keys.TAB, "301", Keys.ENTER)
    assert own_weights(tab) == {"spike": "50", "steady": "9"}
    tab.click("#magnify")
    tab.drag(0.35, 0.35)
    assert (tab.view, own_weights(tab)) == ("time=300.3-300.4&magnify=300-301", {"spike": "50"})


def test_events_without_a_timeline_are_switched_too(tab):
    tab.open(profile_of({"work": 3}), profile_of({"new": 2048}, Unit.BYTES, "alloc"))
    assert not any(tab.find(part).is_displayed() for part in ("#strips", "#filters"))
    tab.press("e")
    assert (tab.text("#facts"), tab.names(), tab.view) == ("2.00 KiB", ["new"], "event=alloc")
    tab.click("#events button")
    assert (tab.text("#facts"), tab.names()) == ("3 samples", ["work"])


def test_a_filter_leaves_an_event_without_that_label_whole_and_says_so(tab):
    cpu = labelled({WORKERS[0]: {"a": 1}, WORKERS[1]: {"b": 1}})
    tab.open(cpu, labelled({Labels(7, "Shop"): {"c": 5}}, event="page-faults"))
    tab.choose("thread", "worker (tid 11)")
    tab.click("#events button:nth-child(2)")
    assert tab.point(0.5, 0) == "all: 5 samples (100.0%)"
    assert tab.find("#filter-thread").get_property("title") == "page-faults is not split by thread"


def test_async_frames_are_folded_in_every_slice(tab):
    start = "System.Runtime.CompilerServices.AsyncMethodBuilderCore::Start"
    body = "Shop.Api+<Pay>d__3::MoveNext"
    weights = {Labels(time_ms=0): {f"Shop.Api::Pay;{start};{body}": 3, body: 4}, Labels(time_ms=100): {body: 5}}
    tab.open(labelled(weights, slice_ms=100), view="time=0-0.1")
    assert own_weights(tab) == {"Shop.Api::Pay": "7"}


def test_a_route_can_be_chosen(tab):
    cart, idle = Labels(7, "Shop", route="GET /cart/{id}"), Labels(7, "Shop", route="no request")
    tab.open(labelled({cart: {"main;Shop.App::A": 30}, idle: {"main;Shop.App::B": 10}}))
    tab.choose("route", "GET /cart/{id}")
    assert own_weights(tab) == {"Shop.App::A": "30"}


@pytest.mark.both_browsers
def test_the_ends_of_a_stretch_can_be_typed_in_either_order(tab):
    for order in ((("#from", "4.8"), ("#to", "5.1")), (("#to", "5.1"), ("#from", "4.8"))):
        for box, text in order:
            tab.click(box)
            tab.press(text)
        tab.press(Keys.ENTER)
        assert (tab.view, own_weights(tab)) == ("time=4.8-5.1", {"Shop.App::B": "24"})
        tab.click("#whole")


def test_a_stretch_may_lack_an_end_and_one_past_the_recording_says_so(tab):
    for view, selected in (("time=8-", 200), ("time=-0.5", 50), ("time=9-99", 100)):
        tab.load(tab.html, view)
        assert tab.text("#selected").startswith(f"Selected {selected} samples"), view
    tab.load(tab.html)
    tab.find("#from").send_keys("12", Keys.ENTER)
    for arrive in (tab.settle, lambda: tab.load(tab.html, "time=12-&magnify=12-")):
        arrive()
        assert (tab.text("#selected"), tab.rows()) == ("The recording ends at 10 s", [])
        assert tab.find("#from").get_property("value") == "12"


def test_a_new_selection_shows_its_graph_from_the_top(tab):
    deep, shallow = WORKERS[0]._replace(time_ms=0), WORKERS[1]._replace(time_ms=900)
    tab.open(labelled({deep: {"f;" * 200 + "deep": 5}, shallow: {"cause": 5}}, duration_ns=10**9, slice_ms=100))
    for select in (lambda: tab.drag(0.85, 0.95), lambda: tab.choose("thread", "worker (tid 12)")):
        tab.load(tab.html)
        tab.settle()
        assert tab.run("arguments[0].scrollTop = 2000; return arguments[0].scrollTop", tab.find("#graph")) == 2000
        select()
        assert "cause" in tab.painted_labels()


def test_a_route_that_the_event_lacks_still_shows_and_can_be_undone(tab):
    routes = {Labels(route="GET /cart"): {"a": 30}, Labels(route="GET /pay"): {"b": 10}}
    cpu, alloc = labelled(routes, slice_ms=100), labelled({Labels(): {"c": 5}}, Unit.BYTES, "alloc", slice_ms=100)
    tab.open(cpu, alloc, view="route=GET+/pay&event=alloc")
    assert (tab.texts("#filter-route :checked"), tab.texts("#events small")) == (["GET /pay"], ["10", "5 B"])
    assert tab.text("#selected") == "alloc is not split by route"
    tab.choose("route", "")
    assert tab.texts("#events small") == ["40", "5 B"] and not tab.find("#filter-route").is_enabled()


def test_an_incident_opens_at_its_trigger_which_stays_marked(tab):
    def is_marked(across):
        red, green, blue = tab.pixels("#strips", across, 3 * STRIP + 1)[0]
        return red > green > blue + 40

    html = page.write(recording(), Style(trigger=Trigger(HOSTILE, "alloc", 4000, 4500)))
    tab.load(html)
    assert (tab.view, own_weights(tab)) == ("event=alloc&time=4-4.5", {"Shop.App::B": "5.00 KiB"})
    tab.click("#whole")
    assert tab.view == "event=alloc" and is_marked(0.43) and not is_marked(0.33)
    tab.load(html, "time=1-2")
    assert tab.view == "time=1-2"
