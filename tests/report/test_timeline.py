"""Several events and their timelines, in pprof and back."""

import argparse
import contextlib
import gzip
import random
import re
import time
from collections import Counter
from dataclasses import replace

import pytest

from dotnet_bpf.analysis.addition import add_up
from dotnet_bpf.analysis.timeline import Stretch
from dotnet_bpf.cli.profile.stretches import parse_stretch
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Frame, FrameKind, Labels, Profile, RawStack, Recording, Sample, Unit, WarningCode
from dotnet_bpf.report.pprof import writer
from dotnet_bpf.report.pprof.schema import profile_class
from dotnet_bpf.report.readers import Input, read_profiles
from dotnet_bpf.report.style import Style
from dotnet_bpf.symbols.profile_builder import ProfileBuilder
from harness import viewers
from harness.profiles import weights_of

A, B = ((Frame(f"App.Work::{name}", FrameKind.JIT, "App"),) for name in "AB")


def timeline(event, unit, weight):
    """Two threads do A for a second, and then B for two."""
    by_labels = {
        Labels(7, "App", tid, f"worker {tid}", time_ms=time_ms): {A if time_ms < 1000 else B: weight}
        for time_ms in range(0, 3000, 100)
        for tid in (8, 9)
    }
    period_ns = 10**7 * (event == "cpu-clock")
    recording = Recording(event, unit, "App", 7, 10**18, 3 * 10**9, period_ns, slice_ms=100)
    return Profile(recording, {A: 20 * weight, B: 40 * weight}, 60 * weight, by_labels)


EVENTS = [
    timeline("offcpu", Unit.MICROSECONDS, 1000),
    timeline("cpu-clock", Unit.SAMPLES, 3),
    timeline("page-faults", Unit.SAMPLES, 5),
]


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "x.pb.gz").write_bytes(b"".join(writer.write_all(EVENTS, Style())))
    return tmp_path / "x.pb.gz"


def test_every_event_and_label_comes_back(saved):
    profiles = read_profiles(Input(str(saved)))
    assert profiles == EVENTS
    assert [each.by_labels for each in profiles] == [each.by_labels for each in EVENTS]
    assert read_profiles(Input(str(saved), events=["page-faults", "cpu-clock"])) == EVENTS[:0:-1]
    with pytest.raises(Error, match="no event 'gc', but offcpu, cpu-clock, page-faults"):
        read_profiles(Input(str(saved), events=["gc"]))


def test_go_reads_the_types_and_selects_by_time_and_thread(saved):
    chosen = ["-sample_index=page-faults", "-tagfocus=time=1000ms:1400ms", "-tagignore=thread=worker 9"]
    top = viewers.pprof("-top", *chosen, saved)
    assert re.findall(r"^ +(\d+) .* (App\S+)$", top, re.MULTILINE) == [("25", "App.Work::B")]


@pytest.mark.parametrize(
    ("stretch", "expected", "seconds"),
    [
        (Stretch(0, 1), {"App.Work::A": 60}, 1),
        (Stretch(0.95, 1.11), {"App.Work::A": 6, "App.Work::B": 12}, 0.3),
        (Stretch(2.3), {"App.Work::B": 42}, 0.7),
        (Stretch(1.1, 99), {"App.Work::B": 114}, 1.9),
    ],
)
def test_a_stretch_grows_to_whole_slices(stretch, expected, seconds):
    cut = stretch.apply(EVENTS[1])
    assert (weights_of(cut), cut.recording.duration_ns) == (expected, round(seconds * 1e9))
    assert min(labels.time_ms for labels in cut.by_labels) == 0


def test_a_stretch_that_is_not_there_is_an_error():
    with pytest.raises(Error, match="ends at 3 s"):
        Stretch(3).apply(EVENTS[0])
    with pytest.raises(Error, match="no timeline"):
        Stretch(0).apply(Profile(Recording("e", Unit.SAMPLES), {A: 1}))


def test_the_timelines_of_intervals_are_laid_end_to_end():
    first = EVENTS[1]
    both = add_up([replace(first, recording=replace(first.recording, start_ns=10**18 + 3 * 10**9)), first])
    assert weights_of(Stretch(2.9, 3.1).apply(both)) == {"App.Work::A": 6, "App.Work::B": 6}


def test_a_timeline_that_outgrows_its_memory_gets_longer_slices_and_loses_no_weight():
    chance, expected = random.Random(1), Counter()
    builder = ProfileBuilder(lambda *_: None, lambda _: None, slice_ms=100, max_bytes=100_000)
    for time_ms in range(0, 100_000, 100):
        weight = chance.randint(1, 9)
        expected[time_ms // 800 * 800] += weight
        builder.add([Sample("e", RawStack(1), weight, labels=Labels(time_ms=time_ms))])
    profile = builder.finish(Recording("e", Unit.SAMPLES))
    assert {labels.time_ms: sum(stacks.values()) for labels, stacks in profile.by_labels.items()} == expected
    assert (profile.recording.slice_ms, profile.recording.diagnostics[0].code) == (800, WarningCode.TIMELINE_COARSENED)


def test_of_another_tools_sample_types_the_first_with_data_is_read_and_the_rest_are_named(tmp_path):
    strings = ["", "alloc_size", "bytes", "cpu", "nanoseconds", "wall", "Main", "lock_count", "count"]
    message = profile_class()(string_table=[text.encode() for text in strings])
    for name, unit in (1, 2), (3, 4), (5, 4), (7, 8):
        message.sample_type.add(type=name, unit=unit)
    message.function.add(id=1, name=6)
    message.location.add(id=1).line.add(function_id=1)
    message.sample.add(location_id=[1], value=[0, 3 * 10**9, 5 * 10**9, 0])
    (tmp_path / "x").write_bytes(gzip.compress(message.SerializeToString()))
    (profile,) = read_profiles(Input(str(tmp_path / "x")))
    assert (weights_of(profile), profile.recording.warnings) == (
        {"Main": 3 * 10**6},
        ["The file also holds wall. -e chooses."],
    )
    assert read_profiles(Input(str(tmp_path / "x"), events=["wall"]))[0].total == 5 * 10**6


@pytest.mark.parametrize(
    ("text", "start_s", "seconds"),
    [
        ("03:46:41-03:46:42", 1, 1),  # in the local zone
        ("3:46:41.5-", 1.5, 1.5),
        ("03:46-03:47", 0, 3),
        ("01:46:42Z-01:46:50", 2, 1),
        ("2001-09-09T01:46:41Z-2001-09-09T01:46:42Z", 1, 1),
        ("2001-09-08 20:46:41-05:00-20:46:42", 1, 1),
        ("2001-09-09T03:46:41-03:47", 1, 2),
    ],
)
def test_a_stretch_by_the_clock(text, start_s, seconds, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-2")
        time.tzset()
        cut = parse_stretch(text).apply(EVENTS[0]).recording
    time.tzset()
    assert (cut.start_ns - 10**18, cut.duration_ns) == (start_s * 1e9, seconds * 1e9)


@pytest.mark.parametrize("text", ["01:46:50Z-", "01:40Z-01:41", "01:46:42Z-01:46:41", "2001-09-10T01:46:41Z-"])
def test_a_time_outside_the_recording_is_refused_with_those_that_it_has(text):
    with pytest.raises(Error, match="It lasts from 2001-09-09 01:46:40 to 01:46:43 UTC"):
        parse_stretch(text).apply(EVENTS[0])


def test_any_text_is_a_stretch_or_a_usage_error():
    chance = random.Random(5)
    for _ in range(3000):
        text = "".join(
            chance.choices(
                ["-", "-", ":", "25", "03", "61", "2001-09-09", "2001-13-01", "T", "Z", "+", ".", "03:46"],
                k=chance.randint(1, 8),
            )
        )
        with contextlib.suppress(argparse.ArgumentTypeError, Error):
            assert parse_stretch(text).apply(EVENTS[0]).total <= EVENTS[0].total
