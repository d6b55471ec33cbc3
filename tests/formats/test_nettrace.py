import contextlib
import random

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace.reader import MAX_BLOCK_BYTES, NetTraceReader, TraceEvent, read_string
from harness.nettraces import Stream, text

SAMPLE = (
    Stream()
    .define(1, "Runtime", 143, version=2)
    .define(2, "Runtime", 145)
    .stacks(1, (0x10, 0x20), ())
    .events((1, 70, 1, 1, 900, b"first"), (2, 70, 2, 0, 950, b""), (1, 80, 1, 2, 100, b"x" * 300))
    .sequence_point({70: 2, 80: 1})
    .events((1, 70, 3, 1, 1000, b"last"))
    .end()
)
EVENTS = [
    TraceEvent("Runtime", 143, 2, 70, 900, (0x10, 0x20), b"first"),
    TraceEvent("Runtime", 145, 0, 70, 950, (), b""),
    TraceEvent("Runtime", 143, 2, 80, 100, (), b"x" * 300),
    TraceEvent("Runtime", 143, 2, 70, 1000, (), b"last"),
]


def read(data, piece=1 << 20, wanted=None):
    events = []
    reader = NetTraceReader(events.append, wanted)
    for start in range(0, len(data), piece):
        reader.feed(data[start : start + piece])
    return events, reader


@pytest.mark.parametrize("piece", [1, 2, 7, 64, 1 << 20])
def test_pieces_of_any_size_give_the_same_events(piece):
    events, reader = read(SAMPLE, piece)
    assert (events, reader.lost, reader.finished) == (EVENTS, 0, True)


def test_unwanted_events_are_skipped_and_not_counted_as_lost():
    events, reader = read(SAMPLE, wanted={("Runtime", 145)})
    assert (events, reader.lost) == ([EVENTS[1]], 0)


def test_gaps_and_sequence_points_count_lost_events():
    stream = Stream().define(1, "P", 1).events((1, 7, 1, 0, 0, b""), (1, 7, 13, 0, 0, b""))
    assert read(stream.data)[1].lost == 11
    assert read(stream.sequence_point({7: 15, 9: 4}).end())[1].lost == 17


def test_ticks_become_nanoseconds():
    events, _ = read(Stream(ticks_a_second=1000).define(1, "P", 1).events((1, 7, 1, 0, 3, b"")).end())
    assert events[0].time_ns == 3_000_000


def test_a_truncated_stream_gives_its_whole_blocks():
    for size in range(len(SAMPLE)):
        events, reader = read(SAMPLE[:size])
        assert events == EVENTS[: len(events)] and not reader.finished


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"Nettrace\0\0\0\0\6\0\0\0", "version 6"),
        (Stream().block("EventBlock", b"", size=MAX_BLOCK_BYTES + 1).data, "the limit is"),
        (Stream().block("StackBlock", b"\0\0\0\0\xff\xff\xff\xff").data, "cut short"),
        (Stream(ticks_a_second=0).data, "64-bit"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(FormatError, match=message):
        read(data)


def test_corruption_raises_only_format_errors():
    chance, refused = random.Random(7), 0
    for _ in range(3000):
        data = bytearray(SAMPLE)
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(len(data))] = chance.choice((0, 0xFF, chance.randrange(256)))
        with contextlib.suppress(FormatError):
            read(bytes(data), chance.choice((50, 5000)))
            continue
        refused += 1
    assert 0 < refused < 3000


def test_a_string_ends_only_at_an_aligned_zero():
    assert read_string(b"?" + text("aĀ計") + b"rest", 1) == ("aĀ計", 9)
