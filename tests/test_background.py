"""Workers and their pace."""

import time

import pytest

from dotnet_bpf.background import Worker, WorkerFailed
from dotnet_bpf.pacing import Pace


def test_a_workers_failure_reaches_its_owner_once():
    worker = Worker("sums", lambda: 1 / 0)
    worker.start()
    worker.join()
    with pytest.raises(WorkerFailed, match=r"our sums thread failed \(division by zero\)"):
        worker.check()
    worker.check()


@pytest.mark.parametrize(("cost", "burst", "rest"), [(0.001, 0, 0.05), (0.1, 0, 2), (0.1, 0.075, 0.5), (0.1, 1, 0.05)])
def test_dear_work_is_due_later(monkeypatch, cost, burst, rest):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    monkeypatch.setattr(time, "thread_time", iter([0, cost]).__next__)
    pace, runs = Pace(0.05, 0.05, burst), []
    for _ in range(2):
        pace.run(lambda: runs.append(1))
    assert (runs, pace.remaining) == ([1], pytest.approx(rest))


def test_no_rest_is_longer_than_the_longest_and_the_excess_is_forgiven(monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter([100, 100, 100, 101, 101, 101]).__next__)
    monkeypatch.setattr(time, "thread_time", iter([0, 9, 9, 9]).__next__)
    pace, rests = Pace(0.05, 0.05, longest=0.5), []
    for _ in range(2):
        with pace.working():
            pass
        rests.append(pace.remaining)
    assert rests == pytest.approx([0.5, 0.05])
