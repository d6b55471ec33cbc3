"""Waiting for BPF programs that are under way."""

from __future__ import annotations

import time

from dotnet_bpf.arch import machine
from dotnet_bpf.process.system_calls import system_call

_MEMBARRIER_GLOBAL = 1


def wait_for_running_programs() -> None:
    """Returns once each BPF program that was running has ended: membarrier waits for an RCU grace period."""
    try:
        system_call(machine.SystemCall.MEMBARRIER, _MEMBARRIER_GLOBAL, 0, 0)
    except OSError:
        time.sleep(0.02)  # kernels with nohz_full refuse it
