"""Profiles from .nettrace files that are built here. tests/live has those that the runtimes write."""

import contextlib
import io
import struct

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace.clr_events import RUNDOWN, RUNTIME
from dotnet_bpf.report.nettrace import reader
from dotnet_bpf.report.nettrace.samples import SAMPLE
from harness.damage import damaged_copies
from harness.nettraces import Stream, text
from harness.profiles import weights_of

SAMPLED, LISTED, LOADED, THROWN, TICK, PICKED = range(1, 7)
KINDS = [SAMPLE, (RUNDOWN, 144), (RUNTIME, 143), (RUNTIME, 80), (RUNTIME, 10), (RUNTIME, 303)]
WAITING, RUNNING = struct.pack("<I", 1), struct.pack("<I", 2)
MAIN, WORK = 1, 2  # stacks


def method(start, name):
    fixed = struct.pack("<QQQIII", sum(name.encode()), 1, start, 0x100, 0x06000001, 8)
    return fixed + text("App") + text(name) + text("void  ()")


def trace(*events, rundown=True):
    """Each event is (kind, thread, stack, milliseconds, payload)."""
    stream = Stream(ticks_a_second=1000).stacks(1, [0x1010], [0x2000, 0x1100])
    for number, kind in enumerate(KINDS, 1):
        stream.define(number, *kind)
    listed = [(LISTED, 1, 0, 999, method(*code)) for code in ((0x1000, "Main"), (0x2000, "Work")) if rundown]
    counts = {}
    for kind, thread, *rest in (*events, *listed):
        counts[thread] = counts.get(thread, 0) + 1
        stream.events((kind, thread, counts[thread], *rest))
    return stream.end()


def read(data):
    return {profile.recording.event: profile for profile in reader.read(io.BytesIO(data))}


def codes(profile):
    return [diagnostic.code.value for diagnostic in profile.recording.diagnostics]


BUSY = [(SAMPLED, 1, MAIN, 10, WAITING), (SAMPLED, 1, WORK, 13, RUNNING), (SAMPLED, 1, MAIN, 14, WAITING)]


def test_a_sample_weighs_the_time_since_the_last_and_cpu_comes_first():
    found = read(trace(*BUSY))
    assert list(found) == ["cpu", "wall"]
    assert weights_of(found["cpu"]) == {"App::Main;App::Work": 3000}
    assert weights_of(found["wall"]) == {"App::Main;App::Work": 3000, "App::Main": 1000}


def test_the_rounds_that_a_thread_missed_go_to_no_method():
    rounds = [(SAMPLED, 1, MAIN, time, WAITING) for time in range(10, 21)]
    found = read(trace(rounds[0], (SAMPLED, 2, WORK, 10, RUNNING), *rounds[1:], (SAMPLED, 2, WORK, 20, RUNNING)))
    assert weights_of(found["wall"]) == {"App::Main": 10_000, "[no managed frames]": 9000, "App::Main;App::Work": 1000}
    assert found["cpu"].total == 1000


def test_a_reused_address_goes_to_the_code_that_was_there_then():
    loads = [(LOADED, 1, 0, time, method(0x2000, name)) for time, name in ((11, "Old"), (50, "Work"))]
    found = read(trace(*BUSY, *loads))
    assert weights_of(found["cpu"]) == {"App::Main;App::Old": 3000} and "address-reused" in codes(found["cpu"])


def test_allocations_are_not_counted_by_both_ticks_and_samples():
    tick = (TICK, 1, MAIN, 10, struct.pack("<10xQQ", 10**7, 1) + text("Big"))
    picked = (PICKED, 1, MAIN, 10, bytes(14) + text("Big") + struct.pack("<QQ", 0, 10**7))
    for events in ([tick], [picked], [tick, picked]):
        assert weights_of(read(trace(*events))["alloc"]) == {"App::Main;Big": 10**7}


def test_a_trace_that_is_cut_short_says_so():
    profile = read(trace(*BUSY, rundown=False)[:-1])["cpu"]
    assert profile.total == 3000 and codes(profile)[:2] == ["incomplete-input", "no-jit-symbols"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Nettrace" + struct.pack("<III", 0, 6, 0), "version 6"),
        (trace(), "holds no samples"),
        (b"Nettrace", "cut short"),
    ],
    ids=["newer", "empty", "short"],
)
def test_a_refusal_names_the_cause(data, cause):
    with pytest.raises(FormatError, match=cause):
        read(data)


def test_too_many_stacks_are_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_STACKS", 2)
    with pytest.raises(FormatError, match="shorter trace"):
        read(trace(*BUSY))


def test_damage_is_refused_or_gives_sound_profiles():
    whole = trace(*BUSY, (THROWN, 1, WORK, 15, text("Oops")), (TICK, 1, MAIN, 16, bytes(26) + text("Big")))
    profiles = []
    for data in damaged_copies(whole, 2000):
        with contextlib.suppress(FormatError):
            profiles += read(data).values()
    assert len(profiles) > 500 and all(0 < weight < 2**63 for each in profiles for weight in each.stacks.values())
