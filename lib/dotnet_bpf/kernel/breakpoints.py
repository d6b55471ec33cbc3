"""Execute breakpoints: the one way to probe JIT code, and one that writes nothing to the target."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import itertools
import os
import threading
import time

from dotnet_bpf.arch import machine
from dotnet_bpf.kernel.bpf.features import RETURN_ZERO
from dotnet_bpf.kernel.bpf.links import link_event
from dotnet_bpf.kernel.bpf.syscall import ProgramType, load_code
from dotnet_bpf.kernel.perf_event import EventAttributes, EventFlag, EventType, open_event, run_on_event
from dotnet_bpf.process.live import Process

_EXECUTE, _LENGTH = 4, machine.BREAKPOINT_LENGTH
_IOC_MODIFY_ATTRIBUTES = 0x4008240B
_FLAGS = (
    EventFlag.INHERIT
    | EventFlag.INHERIT_THREAD  # or child processes would lose a register
    | EventFlag.REMOVE_ON_EXEC
    | EventFlag.EXCLUDE_KERNEL
    | EventFlag.EXCLUDE_HYPERVISOR
)
_SPINNING_HITS = 100
_MAX_LISTINGS = 2000
_BIRTH_SECONDS = 0.001  # from a new thread's copying of its parent's events to its showing in /proc
_RETRY_SECONDS = 0.1  # for which a register is taken anew, if a thread started meanwhile

_cookies = itertools.count(1)


class DebugRegister:
    """One debug register in every thread of a process, those that start later included.

    A thread that starts while the register is being taken may inherit one event and be given another. Then both run
    the function for each hit, with different cookies, and it has to count only one.
    """

    def __init__(self, process: Process, function: int) -> None:
        """Raises OSError: ENOSPC if some thread has no free register."""
        if machine.STEPS_PAST_BREAKPOINTS and _spins():
            raise OSError(errno.EOPNOTSUPP, "a thread would spin at a breakpoint for ever, which Linux 6.6 mends")
        self.address = 0  # 0 while it is idle
        self._process = process
        self._function = function
        self._events: list[int] = []
        self._links: list[int] = []
        self._earlier_hits = self._earlier_hits_of_newcomers = 0  # of the events that were given back
        self.take()

    def take(self) -> None:
        """Undoes `give_back`. It raises what the constructor does."""
        try:
            if not self._events:
                self._cover_threads()
        except BaseException:
            self.close()
            raise

    def give_back(self) -> None:
        """Frees the threads of it, and keeps its counts. Even an idle register slows each of their context switches."""
        self.point_at(0)
        self._earlier_hits, self._earlier_hits_of_newcomers = self.hits(), self.hits_of_newcomers()
        self.close()

    def point_at(self, address: int) -> None:
        """Moves the breakpoint. Address 0 makes it idle."""
        if address == self.address:
            return
        attributes = bytes(_attributes(address))
        # A thread that is being born may copy the old address just after the first pass has looked for copies.
        for event in self._events * 2:
            fcntl.ioctl(event, _IOC_MODIFY_ATTRIBUTES, attributes)
        self.address = address

    def hits(self) -> int:
        """The kernel's own count, which includes any hit for which it did not run the function."""
        return self._earlier_hits + sum(map(_count, self._events))

    def hits_of_newcomers(self) -> int:
        """Hits on threads that started during attach, whose events have cookies, and on their children, with none."""
        with_cookies = self._events[len(self._events) - len(self._links) :]
        return self._earlier_hits_of_newcomers + sum(map(_count, with_cookies))

    def close(self) -> None:
        for descriptors in (self._events, self._links):
            while descriptors:
                os.close(descriptors.pop())

    def _cover_threads(self) -> None:
        """Opens an event in every thread, and starts again if a thread began meanwhile.

        Cookies are the last resort. They are not inherited, so two events look alike in a thread's children.
        """
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            covered = set(self._process.threads())
            for thread in covered:
                self._cover(thread, cookie=0)
            time.sleep(_BIRTH_SECONDS)
            if covered.issuperset(self._process.threads()):
                return
            if time.monotonic() > deadline:
                break
            self.close()
        self._cover_newcomers(covered)
        time.sleep(_BIRTH_SECONDS)
        self._cover_newcomers(covered)

    def _cover_newcomers(self, covered: set[int]) -> None:
        for _ in range(_MAX_LISTINGS):
            newcomers = set(self._process.threads()) - covered
            if not newcomers:
                return
            covered |= newcomers
            try:
                for thread in newcomers:
                    self._cover(thread, next(_cookies))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                break  # each generation of newcomers has inherited one event more
        raise OSError(errno.EAGAIN, "the process starts threads faster than they can be probed")

    def _cover(self, thread: int, cookie: int) -> None:
        try:
            event = open_event(_attributes(0), pid=thread)
        except OSError as error:
            if error.errno in (errno.ESRCH, errno.ENOENT):  # it has just ended
                return
            raise
        self._events.append(event)
        if cookie:
            self._links.append(link_event(self._function, event, cookie))
        else:
            run_on_event(event, self._function)  # this way takes no second descriptor


@functools.cache
def debug_registers() -> int:
    """How many a thread has."""
    possible = machine.DEBUG_REGISTERS
    if len(possible) > 1:
        with contextlib.suppress(OSError):
            return free_registers(threading.get_native_id())
    return possible[0]


@functools.cache
def _spins() -> bool:
    """Whether the kernel fails to step past a breakpoint that runs a BPF function. A thread of our own tries it."""
    called = ctypes.CDLL(None).getppid
    attributes, armed = _attributes(ctypes.cast(called, ctypes.c_void_p).value or 0), threading.Event()
    thread = threading.Thread(target=lambda: armed.wait() and called(), name="breakpoint-trial", daemon=True)
    with contextlib.ExitStack() as opened:  # closing the event frees a thread that spins
        thread.start()
        opened.callback(armed.set)
        function = load_code("check", RETURN_ZERO, ProgramType.PERF_EVENT)
        opened.callback(os.close, function)
        event = open_event(attributes, pid=thread.native_id or 0)
        opened.callback(os.close, event)
        run_on_event(event, function)
        armed.set()
        while thread.is_alive() and _count(event) < _SPINNING_HITS:
            thread.join(_BIRTH_SECONDS)
        return _count(event) >= _SPINNING_HITS


def free_registers(thread: int) -> int:
    """How many debug registers the thread has free. Raises OSError if the machine has none."""
    events: list[int] = []
    try:
        while len(events) < max(machine.DEBUG_REGISTERS):
            events.append(open_event(_attributes(0), pid=thread))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    finally:
        for event in events:
            os.close(event)
    return len(events)


def _count(event: int) -> int:
    return int.from_bytes(os.read(event, 8), "little")


def _attributes(address: int) -> EventAttributes:
    flags = _FLAGS if address else _FLAGS | EventFlag.DISABLED
    return EventAttributes(
        type=EventType.BREAKPOINT, sample_period=1, flags=flags, bp_type=_EXECUTE, config1=address, config2=_LENGTH
    )
