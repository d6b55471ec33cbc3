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
