"""Sharing out the debug registers."""

import errno

from dotnet_bpf.probe.attach import registers as module
from dotnet_bpf.probe.attach.registers import Registers


class Register:
    def __init__(self):
        self.history = []

    def take(self):
        if self.history[-1:] == ["given back"]:
            self.history.append("taken")

    def give_back(self):
        if self.history[-1:] != ["given back"]:
            self.history.append("given back")

    def point_at(self, address):
        if self.history[-1:] != [address]:
            self.history.append(address)


class Thread:
    """It has `free` registers to give."""

    def __init__(self, free):
        self.free = free
        self.taken = []
        self.refusals = 0

    def take(self):
        if len(self.taken) == self.free:
            self.refusals += 1
            raise OSError(errno.ENOSPC, "No space left on device")
        self.taken.append(Register())
        return self.taken[-1]

    @property
    def histories(self):
        return sorted(register.history for register in self.taken)


def holding(count):
    thread = Thread(4)
    registers = Registers(thread.take)
    assert registers.reserve(count) == min(count, 4)
    return registers, thread


def test_no_more_are_taken_than_are_needed_or_exist():
    assert len(holding(2)[1].taken) == 2
    registers, thread = holding(9)
    assert (len(thread.taken), thread.refusals) == (4, 0)
    assert "all 4 debug registers are in use" in registers.shortage


def test_an_address_that_is_still_wanted_never_moves():
    registers, thread = holding(2)
    registers.assign([10, 20])
    registers.assign([30, 10])
    assert thread.histories == [[10], [20, 30]]


def test_an_unwanted_address_stays_armed_until_its_register_is_needed_and_the_oldest_goes_first():
    registers, _ = holding(3)
    for address in 10, 20, 30:
        registers.assign([address])
    assert registers.armed == {10, 20, 30}
    registers.assign([10])
    registers.assign([40])
    assert registers.armed == {10, 30, 40}


def test_what_is_assigned_during_a_pause_is_armed_after_it():
    registers, thread = holding(1)
    registers.assign([10])
    registers.set_paused(True)
    registers.assign([20])
    assert thread.histories == [[10, 0]]
    registers.set_paused(False)
    assert thread.histories == [[10, 0, 20]]


def test_a_register_that_was_given_back_is_taken_again_before_it_is_armed():
    registers, thread = holding(1)
    registers.assign([10])
    registers.set_paused(True)
    registers.give_back()
    registers.reserve(2)
    registers.assign([10, 20])
    registers.set_paused(False)
    registers.reserve(3)
    assert [each.history for each in thread.taken] == [
        [10, 0, "given back", "taken", 10],
        ["given back", "taken", 20],
        [],
    ]


def test_registers_that_a_debugger_holds_are_named_and_asked_for_again_only_later(monkeypatch):
    thread = Thread(1)
    registers = Registers(thread.take)
    assert [registers.reserve(3) for _ in range(5)] == [1] * 5
    assert thread.refusals == 1
    assert "holds 3 of the 4" in registers.shortage
    thread.free, later = 4, module.time.monotonic() + 60
    monkeypatch.setattr(module.time, "monotonic", lambda: later)
    assert registers.reserve(3) == 3
