import pytest

from dotnet_bpf.analysis.comparison import comparable
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Histogram, Unit
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import difference, table
from harness.profiles import profile_of, shop


def sections(data):
    """Rows of words, by each section's title."""
    blocks = (block.splitlines() for block in data.decode().split("\n\n"))
    return {title: [" ".join(row.split()) for row in rows] for title, *rows in blocks}


def test_the_table_has_the_facts_methods_lines_stacks_and_histograms():
    profile = shop()
    profile.recording.estimated = True
    profile.recording.histograms.append(Histogram("Pauses", "usecs", ((2, 3, 5),)))
    shown = sections(table.write(profile, Style(height=None)))
    assert shown["Shop (pid 4242): cpu-clock"] == [
        "about 1,000 samples in 10.0 s, at 100 Hz, from 2023-11-14 22:13:20 UTC, 98.0% in whole stacks",
        "The weights are estimates, scaled up from a part of the events.",
        "Events that were lost, and are in no stack: 3.",
        "Stacks lost: 7 samples (0.7%).",
        "Stacks truncated: 13 samples (1.3%).",
    ]
    assert shown["Hottest methods, by self"][1:3] == [
        "410 41.0% 410 41.0% System.String::Concat",
        "401 40.1% 600 60.0% Shop.Cart::Add",
    ]
    assert shown["Hottest methods, by total (managed only)"][1] == "0 0.0% 980 98.0% Shop.App::Main"
    assert "Self: application 48.1%, framework 41.0%, kernel 8.9%, native 1.3%, other 0.7%" in shown
    assert not any("write" in row for row in shown["Hottest methods, by total (managed only)"])
    assert shown["Hottest lines"][1:] == ["401 40.1% Shop.Cart::Add (Cart.cs:12)"]
    assert shown["Top stack 1, leaf first: 401 samples (40.1%)"] == ["Shop.Cart::Add (Cart.cs:12)", "Shop.App::Main"]
    assert shown["Pauses"][1].startswith("2 -> 3 : 5")


def test_recursion_counts_once_and_takes_one_row():
    shown = sections(table.write(profile_of({"main;" + "f;" * 600 + "g": 5}), Style()))
    assert "0 0.0% 5 100.0% f" in shown["Hottest methods, by total"]
    assert shown["Top stack 1, leaf first: 5 samples (100.0%)"] == ["g", "f (600 times)", "main"]


def test_names_are_data_and_fit_the_terminal():
    text = table.write(profile_of({"x" * 200 + "\x1b[2J": 5}, process="\x1b]0;"), Style(width=80)).decode()
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) == 80


def test_an_empty_profile_says_so():
    assert table.write(profile_of({}), Style()) == b"cpu-clock\n0 samples\n"


def test_what_grew_and_shrank():
    before, after = profile_of({"m;a": 100, "m;b": 50, "m;old": 3}), profile_of({"m;a": 150, "m;b": 40, "m;new": 7})
    shown = sections(difference.write_table(before, after, Style()))
    assert shown["Grew, by self"][1:] == ["+50 +50.0% 100 150 a", "~+7 new 0 7 new"]
    assert shown["Shrank, by self"][1:] == ["~-10 -20.0% 50 40 b", "~-3 gone 3 0 old"]
    assert "~+44 +28.8% 153 197 m" in shown["Grew, by total"]


def test_another_sampling_rate_is_scaled_without_losing_small_stacks():
    before = profile_of({f"f{n}": 1 for n in range(1000)}, period_ns=10**6)
    scaled = comparable(before, profile_of({"f": 1}, period_ns=10**7), normalize=False)
    assert scaled.total == 100
    assert "scaled by 0.1" in scaled.recording.warnings[0]


def test_another_duration_is_marked_or_normalized():
    before, after = profile_of({"a": 30}, duration_ns=3), profile_of({"a": 10}, duration_ns=1)
    assert "--normalize" in comparable(before, after, normalize=False).recording.warnings[0]
    assert comparable(before, after, normalize=True).stacks == after.stacks


def test_another_unit_is_refused():
    with pytest.raises(Error, match="cannot compare bytes with samples"):
        comparable(shop(Unit.BYTES), shop(), normalize=False)


def test_a_leaf_that_is_a_type_is_not_called_a_method():
    shown = sections(table.write(profile_of({"main;App.Order": 5}, Unit.THROWS, "exception"), Style()))
    assert shown["Types thrown"] == ["SELF SELF% TOTAL TOTAL% TYPE", "5 100.0% 5 100.0% App.Order"]
