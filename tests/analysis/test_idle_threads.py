"""Which threads of a profile of waits are idle, which may be, and which are not."""

import pytest

from dotnet_bpf.analysis.idle_threads import without_idle_threads
from dotnet_bpf.model import Labels, Unit
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import table
from harness.profiles import labelled, weights_of

RUN = 10**6
EVENT = "System.Threading.ManualResetEventSlim::Wait;futex_[k]"
RESULT = "System.Threading.Tasks.Task::Wait;futex_[k]"
POOL = "System.Threading.ThreadPoolWorkQueue::Dispatch"
BUSY = {"A.B::Save;fsync": RUN // 5}


def waits(*threads, **labels):
    by_labels = {Labels(tid=tid, **labels): stacks for tid, stacks in enumerate(threads, 1)}
    return labelled(by_labels, Unit.MICROSECONDS, "offcpu", duration_ns=1000 * RUN)


@pytest.mark.parametrize(
    ("stack", "is_idle"),
    [
        (f"A.B::Loop;{EVENT}", True),
        (f"Npgsql.Pool::Prune;{EVENT}", True),
        (f"A.B::Loop;System.Collections.Concurrent.BlockingCollection`1::Take;{EVENT}", True),
        (f"A.B::Query;Npgsql.Connector::Read;{EVENT}", False),
        (f"A.B::Read;System.Net.Sockets.Socket::Receive;{EVENT}", False),
        (f"{POOL};A.B::Job;{EVENT}", False),
        (f"A.B::Loop;{RESULT}", False),
        ("A.B::Retry;System.Threading.Thread::Sleep", False),
        ("A.B::Loop;System.Threading.Monitor::Enter", False),
    ],
)
def test_only_a_wait_for_work_is_idle(stack, is_idle):
    shown = without_idle_threads(waits({stack: RUN}, BUSY))
    assert shown.total == RUN // 5 + (0 if is_idle else RUN)
    assert bool(shown.recording.warnings) == is_idle


def test_a_thread_is_judged_by_its_own_time_in_one_place():
    loop = f"A.B::Loop;{EVENT}"
    halves = [{loop: RUN // 2, f"A.B::Other;{EVENT}": RUN // 2}] * 10
    shown = without_idle_threads(waits({loop: RUN // 2, f"{loop};irq_[k]": RUN // 2 - 9, "A.B::Tick": 9}, *halves))
    assert sorted(weights_of(shown).values()) == [9, 5 * RUN, 5 * RUN]
    assert shown.recording.warnings == [
        "1.00 s of 1 thread that only waited for work is left out, in B::Loop; -I keeps it"
    ]


def test_a_request_a_profile_without_threads_and_one_of_nothing_else_stay_whole():
    loop = {f"A.B::Loop;{EVENT}": RUN}
    unlabelled = labelled({Labels(): loop | BUSY}, Unit.MICROSECONDS, "offcpu", duration_ns=1000 * RUN)
    for profile in (waits(loop, BUSY, route="GET /"), unlabelled, waits(loop, loop)):
        assert without_idle_threads(profile) is profile


@pytest.mark.parametrize("pid", [1, 2])
def test_only_the_main_thread_may_be_parked_in_a_librarys_loop(pid):
    text = table.write(waits({f"A.B::Serve;Grpc.Server::Run;{RESULT}": RUN}, BUSY, pid=pid), Style()).decode()
    assert ("Server::Run, for the whole run" in text) == (pid == 1)


@pytest.mark.parametrize(("saving", "order"), [(RUN // 5, ["Save", "Watch"]), (RUN // 100, ["Watch", "Save"])])
def test_a_wait_that_may_be_a_hang_is_marked_and_follows_those_that_matter(saving, order):
    text = table.write(waits({f"A.B::Watch;{RESULT}": RUN}, {"A.B::Save;fsync": saving}), Style()).decode()
    assert sorted(order, key=text.index) == order
    assert "Task::Wait, for the whole run" in text and order[0] in text.split("Top stack ")[1]
