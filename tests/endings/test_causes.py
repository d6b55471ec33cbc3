"""The rules that no live process shows on demand: late signals, lost stacks, and exceptions that cannot be read."""

from signal import SIGABRT, SIGKILL, SIGSEGV, SIGTERM

import pytest

from dotnet_bpf.abi.endings import MAX_COPY_RULES, LastEvent, LastEventKind, Sender
from dotnet_bpf.analysis.endings import death_summary
from dotnet_bpf.endings.causes import GRACE_SECONDS, Inquest, plain_death
from dotnet_bpf.endings.copy_plan import copy_rules
from dotnet_bpf.endings.evidence import Capture, Evidence
from dotnet_bpf.endings.results import Cause
from dotnet_bpf.model import Frame, FrameKind, RawStack
from dotnet_bpf.runtime.coreclr.layouts.versions import BY_MAJOR

END_NS = 10**12
ABORT, RUNTIME, OWN = 0x1000, 0x2000, 0x3000
FRAMES = {
    ABORT: Frame("abort", FrameKind.NATIVE, "/libc.so.6"),
    RUNTIME: Frame("libcoreclr.so+0x10", FrameKind.NATIVE, "/libcoreclr.so"),
    OWN: Frame("Shop::Pay", FrameKind.JIT, "Shop", own=True),
}


class NothingCopied:
    def frames(self, stack):
        return tuple(FRAMES[address] for address in stack.user)

    def perhaps_inlined(self, frame):
        return []

    def exception(self, _address):
        return None


def sender(seconds_before, **fields):
    return Sender(END_NS - int(seconds_before * 1e9), pid=9, name=b"kubelet\0", parent_name=b"systemd\0", **fields)


def death_of(wait_status, senders=None, addresses=None, **fields):
    evidence = Evidence(senders=senders or {}, gone=LastEvent(END_NS, wait_status=wait_status))
    if addresses is not None:
        event = LastEvent(kind=LastEventKind.FATAL_SIGNAL, signal=wait_status, **fields)
        evidence.add(Capture(event, RawStack(1, addresses), []))
    return Inquest(evidence, NothingCopied(), "/libcoreclr.so").death(is_oom_kill=False)


@pytest.mark.parametrize(
    ("wait_status", "is_oom_kill", "expected"),
    [
        (3 << 8, True, (Cause.EXIT, 3)),
        (SIGKILL, True, (Cause.OOM_KILL, 137)),
        (SIGKILL, False, (Cause.SIGNAL, 137)),
        (SIGSEGV | 0x80, True, (Cause.SIGNAL, 139)),
        (None, False, (Cause.EXIT, None)),
    ],
)
def test_the_status_alone(wait_status, is_oom_kill, expected):
    death = plain_death(wait_status, is_oom_kill=is_oom_kill)
    assert (death.cause, death.status) == expected


def test_an_exit_is_put_down_only_to_a_recent_request():
    recent, old = (death_of(0, {SIGTERM: sender(seconds)}) for seconds in (4, GRACE_SECONDS + 1))
    assert death_summary(recent) == (
        "SIGTERM from kubelet (pid 9, uid 0, a child of systemd) reached it, and it exited 4 s later with status 0."
    )
    assert (old.cause, old.signals) == (Cause.EXIT, ())


def test_an_exit_names_the_request_and_not_an_earlier_abort_that_was_swallowed():
    assert death_summary(death_of(0, {SIGABRT: sender(9), SIGTERM: sender(4)})).startswith("SIGTERM from kubelet")


def test_the_thread_that_took_a_signal_from_outside_is_not_blamed():
    death = death_of(SIGSEGV, {SIGSEGV: sender(0)}, (OWN,))
    assert (death.cause, death.frames) == (Cause.SIGNAL, ())


def test_an_abort_of_the_runtime_is_an_exception_only_if_there_may_have_been_one():
    addresses = ABORT, RUNTIME, OWN
    assert death_of(SIGABRT, None, addresses, has_thread=True).cause is Cause.ABORT
    for fields in {"has_thread": False}, {"has_thread": True, "exception": 0x10000}:
        death = death_of(SIGABRT, None, addresses, **fields)
        assert (death.cause, death.frames) == (Cause.EXCEPTION, (FRAMES[OWN],))
        assert "likely and not certain" in death_summary(death)


def test_a_stack_that_was_lost_is_said_to_be():
    assert "The stack is not known" in death_summary(death_of(SIGABRT, {SIGABRT: sender(0, is_receiver=True)}, ()))


@pytest.mark.parametrize("major", [8, 10])
def test_each_copy_rule_can_be_reached(major):
    rules, reached = copy_rules(BY_MAJOR[major]), {0, 1, 2, 3}
    for _ in range(MAX_COPY_RULES):
        reached |= {number for each in reached for number in (rules[each].next, rules[each].linked_rule)}
    assert len(rules) - len(reached) == (major > 8)  # only up to .NET 8 has a type a slot for its module
