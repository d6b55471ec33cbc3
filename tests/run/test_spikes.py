"""Spikes, from pulses that are made up. A tick is a tenth of a second."""

from dotnet_bpf.model import RawStack
from dotnet_bpf.process.threads import Stop
from dotnet_bpf.run.recording.long_waits import Sleep
from dotnet_bpf.run.recording.pulses import Pulse
from dotnet_bpf.run.recording.spikes import LockLook, SpikeDetector, SpikeKind
from dotnet_bpf.threads.dump import LockWait

TICK = 10**8


class Process:
    def __init__(self, slower_than_ms=0):
        self.detector = SpikeDetector(slower_than_ms * 10**6, self.look)
        self.first_looks = 0
        self.now, self.paused_us, self.collections, self.waits = 100 * TICK, 0, [0, 0, 0], {}
        self.pass_time(1)

    def wait(self, tid, lock):
        self.waits[tid] = lock, self.now + TICK // 2

    def look(self, is_first):
        self.first_looks += is_first
        sleeps = {
            tid: Sleep(tid, Stop(1, 1), b"", since, self.now, RawStack(1)) for tid, (_, since) in self.waits.items()
        }
        return LockLook({tid: LockWait(lock, "", ()) for tid, (lock, _) in self.waits.items()}, sleeps, {}, self.now)

    def pass_time(self, ticks, every=1):
        for _ in range(ticks // every):
            self.now += every * TICK
            waits = {(tid, lock) for tid, (lock, _) in self.waits.items()}
            sleeps = {(lock, b"%d" % since) for lock, since in self.waits.values()}
            self.detector.add_pulse(Pulse(self.now, self.paused_us, tuple(self.collections), waits, 0, sleeps))

    def collect(self, times, milliseconds, generation=0):
        self.collections = [count + times * (number <= generation) for number, count in enumerate(self.collections)]
        self.paused_us += times * milliseconds * 1000

    def spikes(self):
        self.pass_time(10)
        return [(it.kind, round(it.seconds, 2), it.is_over) for it in self.detector.take(self.now, is_last=False)]


def test_one_long_wait_is_a_spike_and_many_brief_ones_are_none():
    process = Process()
    for _ in range(50):
        process.wait(1, lock=7)  # the same thread and lock at each pulse, in a new wait
        process.pass_time(1)
    process.waits.clear()
    assert process.spikes() == [] and not process.first_looks
    process.wait(1, lock=7)
    process.pass_time(4)
    process.waits.clear()
    assert process.spikes() == [(SpikeKind.LOCK, 0.35, True)]


def test_a_wait_that_never_ends_is_one_spike_and_hides_no_other():
    process = Process()
    process.wait(1, lock=7)
    process.pass_time(300)
    process.wait(2, lock=7)
    assert process.spikes() == [(SpikeKind.LOCK, 3.05, False)] and not process.detector.is_stalled
    process.wait(3, lock=8)
    process.pass_time(3)
    del process.waits[3]
    assert process.spikes() == [(SpikeKind.LOCK, 0.25, True)]


def test_a_long_pause_is_a_spike_and_brief_ones_between_late_pulses_are_none():
    process = Process()
    process.collect(40, 10)
    process.pass_time(20, every=20)
    assert process.spikes() == []
    process.collect(1, 0, generation=2)
    process.pass_time(3)
    assert process.detector.is_collecting
    process.paused_us += 320_000
    assert process.spikes() == [(SpikeKind.PAUSE, 0.32, True)] and not process.detector.is_collecting


def test_the_users_limit_is_for_one_pause():
    process = Process(slower_than_ms=20)
    process.collect(3, 10)
    assert process.spikes() == []
    process.collect(1, 30)
    assert process.spikes() == [(SpikeKind.PAUSE, 0.03, True)]


def test_a_slow_request_waits_for_the_stall_that_may_explain_it():
    process = Process()
    process.wait(1, lock=7)
    process.detector.add_slow_request("GET /", process.now, process.now + 5 * TICK, None)
    assert process.spikes() == []
    process.waits.clear()
    assert [kind for kind, _, _ in process.spikes()] == [SpikeKind.LOCK, SpikeKind.SLOW_REQUEST]
