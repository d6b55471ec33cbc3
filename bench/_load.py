"""The rate of a service that counts its own requests, and what a tool that is left running takes."""

import time
from typing import NamedTuple

import psutil


class Reading(NamedTuple):
    time: float
    served: int

    @classmethod
    def of(cls, target):
        served = int(target.ask("served"))
        return cls(time.monotonic(), served)

    def rate_since(self, earlier):
        return (self.served - earlier.served) / (self.time - earlier.time)


def rate_for(target, seconds):
    start = Reading.of(target)
    time.sleep(seconds)
    return Reading.of(target).rate_since(start)


def cpu_seconds(pid):
    """To the nanosecond, and with the threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)


def with_relay(pid):
    return [pid, *(it.pid for it in psutil.Process(pid).children())]


def own_cpu_seconds(pid):
    return sum(map(cpu_seconds, with_relay(pid)))


def peak_mib(pid):
    def peak(pid):
        with open(f"/proc/{pid}/status") as status:
            return next(int(row.split()[1]) for row in status if row.startswith("VmHWM")) / 1024

    return sum(map(peak, with_relay(pid)))


def share_of_a_core(pid, seconds):
    before = own_cpu_seconds(pid)
    time.sleep(seconds)
    return (own_cpu_seconds(pid) - before) / seconds
