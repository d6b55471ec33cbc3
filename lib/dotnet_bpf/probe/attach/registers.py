"""The debug registers that one probe holds. It takes no more than it needs, so that another tool can have the rest."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Collection, Sequence

from dotnet_bpf.kernel.breakpoints import DebugRegister, debug_registers

_RETRY_SECONDS = 2.0


class Registers:
    """Which address each register is on. `take_register` raises OSError if there is none to be had."""

    def __init__(self, take_register: Callable[[], DebugRegister]) -> None:
        self._take_register = take_register
        self._addresses: dict[DebugRegister, int] = {}  # the one that was wanted least lately comes first
        self._paused = self._are_given_back = False
        self._refusal: OSError | None = None
        self._retry_at = 0.0

    @property
    def armed(self) -> set[int]:
        return set(self._addresses.values()) - {0}

    @property
    def shortage(self) -> str:
        """Why there are no more, and what to do."""
        count, refusal = len(self._addresses), self._refusal
        if refusal is None:
            return f"all {count} debug registers are in use. Probe fewer methods, or name one overload"
        if refusal.errno == errno.ENOSPC:
            held = f"{debug_registers() - count} of the {debug_registers()} debug registers"
            return f"a debugger or another probe holds {held}. Stop that one first"
        if refusal.errno == errno.EMFILE:
            return "a debug register takes an open file for each thread. Raise the hard limit (ulimit -Hn)"
        if refusal.errno == errno.EAGAIN:
            return "the process starts threads faster than they can be given one. Try again when it is calmer"
        return f"the kernel gives no debug register ({refusal.strerror})"

    def reserve(self, count: int) -> int:
        """Tries to hold this many, and tells how many of them it does."""
        while len(self._addresses) < min(count, debug_registers()) and time.monotonic() >= self._retry_at:
            try:
                self._addresses = {self._take_register(): 0, **self._addresses}
                self._refusal = None
                if self._are_given_back:
                    self.give_back()
            except OSError as error:
                self._refusal, self._retry_at = error, time.monotonic() + _RETRY_SECONDS
        return min(count, len(self._addresses))

    def assign(self, addresses: Sequence[int]) -> None:
        """Arms these addresses, which must all fit. Any other stays armed until its register is needed."""
        holders = {address: register for register, address in self._addresses.items()}
        free = (register for register, address in list(self._addresses.items()) if address not in addresses)
        for address in addresses:
            register = holders.get(address) or next(free)
            del self._addresses[register]
            self._addresses[register] = address
            if not self._paused:
                register.point_at(address)

    def keep_only(self, addresses: Collection[int]) -> None:
        for register, address in self._addresses.items():
            if address not in addresses:
                self._addresses[register] = 0
                if not self._paused:
                    register.point_at(0)

    def set_paused(self, paused: bool) -> None:
        """Ending a pause raises OSError if a register that was given back has gone to somebody else."""
        for register, address in self._addresses.items():
            if not paused:
                register.take()
            register.point_at(0 if paused else address)
        self._paused = paused
        self._are_given_back &= paused

    def give_back(self) -> None:
        """Frees the registers for the rest of a long pause. Taking them again costs time for each thread."""
        self._are_given_back = True
        for register in self._addresses:
            register.give_back()

    def hits(self) -> int:
        return sum(register.hits() for register in self._addresses)

    def hits_of_newcomers(self) -> int:
        return sum(register.hits_of_newcomers() for register in self._addresses)

    def close(self) -> None:
        for register in self._addresses:
            register.close()
        self._addresses.clear()
