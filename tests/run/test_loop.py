"""The run loop, with a source that only counts."""

import os
import signal
import threading

import pytest

from dotnet_bpf.run import loop
from dotnet_bpf.run.loop import Schedule


class Source:
    """Its descriptor is always ready, so it is polled without a pause."""

    def __init__(self):
        self.finished = False
        self.steps = []
        self.polled = threading.Event()
        self.chores = []

    def arm(self):
        self.steps.append("arm")

    def descriptors(self):
        return [self.ready]

    def poll(self, is_woken=True):
        self.polled.set()

    def background_task(self):
        return self.chores.pop() if self.chores else None

    def disarm(self):
        self.steps.append("disarm")

    def drain(self):
        self.steps.append("drain")
        return len(self.steps)

    def wait_for_polls(self, count):
        for _ in range(count):
            self.polled.clear()
            assert self.polled.wait(30), "the loop stands still"


@pytest.fixture
def source():
    source = Source()
    source.ready = os.eventfd(1)
    yield source
    os.close(source.ready)


def run(source, on_report=lambda _: None, *, duration=None, interval=None, **callbacks):
    loop.run(source, Schedule(duration, interval, embedded=True), on_report=on_report, **callbacks)


def test_the_last_report_comes_after_disarming(source):
    reports = []
    run(source, reports.append, duration=0.01)
    assert (source.steps, reports) == (["arm", "disarm", "drain"], [3])


def test_polling_goes_on_during_a_report_and_no_second_report_or_tick_begins(source):
    def slow_report(_):
        if not source.finished:
            before = list(source.steps)
            source.wait_for_polls(100)
            source.steps.append("alone" if source.steps == before else "disturbed")
            source.finished = True

    run(source, slow_report, interval=0.001, on_tick=lambda: source.steps.append("tick"))
    assert [step for step in source.steps if step != "tick"] == ["arm", "drain", "alone", "disarm", "drain"]


def test_polling_goes_on_during_a_chore(source):
    def background_task():
        source.wait_for_polls(3)
        source.steps.append("background_task")
        source.finished = True

    source.chores.append(background_task)
    run(source)
    assert source.steps == ["arm", "background_task", "disarm", "drain"]


def test_a_report_that_fails_ends_the_run_with_its_error(source):
    def fail(_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        run(source, fail, interval=0.001)
    assert source.steps == ["arm", "drain", "disarm"]


def test_a_source_that_cannot_be_armed_is_still_disarmed(source):
    source.arm = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run(source)
    assert source.steps == ["disarm"]


@pytest.mark.parametrize(("number", "passed_on"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_a_signal_ends_the_run_and_all_but_ctrl_c_then_reach_the_program(source, number, passed_on):
    def handler(*_):
        source.steps.append("handler")

    previous = signal.signal(number, handler)
    try:
        run(source, on_armed=lambda: signal.raise_signal(number))
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, previous)
    assert source.steps == ["arm", "disarm", "drain", *["handler"] * passed_on]
