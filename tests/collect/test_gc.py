import random
import struct

from dotnet_bpf.collect.runtime_events.gc import Pauses
from dotnet_bpf.formats.nettrace.reader import TraceEvent

USER, COLLECTOR, TIERING = 1, 2, 3


def event(number, thread, time_us, *fields, stack=()):
    return TraceEvent("", number, 1, thread, time_us * 1000, stack, struct.pack(f"<{len(fields)}I", *fields))


def test_a_background_collection_has_two_pauses_and_other_suspensions_none():
    events = [
        event(35, USER, 10, 4, stack=(7,)),
        *(event(9, USER, 20, 1), event(9, TIERING, 21, 0), event(8, USER, 25), event(1, USER, 30, 1, 2, 4, 1)),
        *(event(7, COLLECTOR, 110), event(8, TIERING, 115), event(3, COLLECTOR, 120)),
        *(event(7, TIERING, 150), event(3, TIERING, 160)),
        *(
            event(9, COLLECTOR, 1000, 6),
            event(8, COLLECTOR, 1001),
            event(7, COLLECTOR, 1004),
            event(3, COLLECTOR, 1005),
        ),
        event(2, COLLECTOR, 1100, 1, 2),
        *(event(9, USER, 1200, 6), event(8, USER, 1201), event(7, USER, 1202), event(3, USER, 1203)),
    ]
    random.Random(1).shuffle(events)
    added = []
    pauses = Pauses(lambda cause, weight, leaf: added.append((cause.stack, weight, leaf)), None)
    for each in events:
        pauses.take(each)
    pauses.flush(2_000_000, complete=True)
    histogram, _ = pauses.take_histograms()
    label = "[gen 2 background, large allocation]"
    assert added == [((7,), 100, label), ((7,), 5, label), ((), 3, "[other work]")]
    assert histogram.buckets == ((4, 7, 1), (64, 127, 1))
    assert "1 collection," in histogram.title
