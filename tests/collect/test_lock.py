import struct

from dotnet_bpf.collect.runtime_events.lock import LockWaits
from dotnet_bpf.formats.nettrace.reader import TraceEvent


def waits():
    added = []
    return LockWaits(lambda event, weight, _: added.append((event.stack, weight)), None), added


def start(time_us, stack):
    return TraceEvent("", 81, 2, 1, time_us * 1000, stack, b"")


def stop(time_us, waited_us):
    return TraceEvent("", 91, 1, 1, time_us * 1000, (), struct.pack("<3xd", waited_us * 1000))


def test_a_long_wait_is_shared_among_reports():
    locks, added = waits()
    locks.take(start(100, (7,)))
    locks.flush(400_000, complete=True)
    locks.take(stop(1100, 1000))
    locks.flush(9_000_000, complete=True)
    assert added == [((7,), 300), ((7,), 700)]


def test_lost_events_invent_no_waiting():
    locks, added = waits()
    for event in start(100, (7,)), stop(5000, 20), stop(5500, 30), start(6000, (8,)):
        locks.take(event)
    locks.flush(9_000_000, complete=False)
    assert added == [((7,), 20)]


def test_a_standing_wait_outlasts_a_loss_and_ends_with_the_threads_next_one():
    locks, counted = waits()
    locks.begin_standing(start(0, (1,)), holder=0)
    locks.flush(5_000, complete=False)
    locks.take(start(8, (2,)))
    locks.end_standing(1, 9_000)
    locks.take(stop(12, 4))
    assert counted == [((1,), 5), ((1,), 3), ((2,), 4)]
