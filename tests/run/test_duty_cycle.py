"""DutyCycle, on a simulated clock and a simulated source."""

import pytest
from pytest import approx

from dotnet_bpf.errors import Error
from dotnet_bpf.run.duty_cycle import DutyCycle

MAX_RATE, SWITCH_SECONDS = 1000, 0.1


class Simulation:
    """It is both the clock and the source, which is as slow to switch off as a runtime's session."""

    def __init__(self, rate, seconds, latency=0):
        self._rate, self._end, self._latency = rate, seconds, latency
        self.time = self.seen = self.armed_seconds = self._drained_at = 0
        self.is_on = self._is_armed = True
        self.duty_cycle = DutyCycle(self, MAX_RATE, self)

    def now(self):
        return self.time

    def sleep(self, seconds):
        seconds = min(seconds, self._end - self.time)
        self.time += seconds
        self.seen += self._rate * seconds * self.is_on * self._is_armed
        self.armed_seconds += seconds * self._is_armed
        return self.time < self._end

    def stop(self):
        pass

    def hits(self):
        return int(self.seen)

    def switch_on(self):
        self.is_on = True

    def switch_off(self):
        self.sleep(SWITCH_SECONDS)
        self.is_on, self._drained_at = False, self.time + self._latency

    def is_drained(self):
        return self.time >= self._drained_at

    def rest(self):
        self._is_armed = False

    def resume(self):
        self._is_armed = True


def test_below_the_limit_the_first_spell_never_ends():
    run = Simulation(900, 10)
    run.duty_cycle.run()
    assert (run.seen, run.duty_cycle.on_time.take_share()) == (approx(9000), 1)


@pytest.mark.parametrize("rate", [1100, 5000, 40_000])
def test_above_it_the_hits_keep_near_the_limit_and_the_share_gives_the_whole(rate):
    run = Simulation(rate, 600)
    run.duty_cycle.run()
    assert MAX_RATE / 3 < run.seen / 600 < 1.1 * MAX_RATE
    assert run.seen / run.duty_cycle.on_time.take_share() == approx(rate * 600)


@pytest.mark.parametrize(("latency", "armed_seconds"), [(0, 0.14), (0.48, 0.64), (60, 4)])
def test_the_probe_stays_until_a_spells_last_hit_has_come(latency, armed_seconds):
    run = Simulation(40_000, 4, latency)
    run.duty_cycle.run()
    assert run.armed_seconds == approx(armed_seconds)


def test_a_stretch_with_no_spell_has_no_share():
    run = Simulation(40_000, 1)
    run.duty_cycle.run()
    assert run.duty_cycle.on_time.take_share() == approx(0.14)
    run.time += 2
    assert run.duty_cycle.on_time.take_share() == 0


def test_the_time_after_the_stop_does_not_count():
    run = Simulation(40_000, 1)
    run.duty_cycle.run()
    run.duty_cycle.stop()
    run.time += 5
    assert run.duty_cycle.on_time.take_share() == approx(0.14)


def test_a_source_that_cannot_be_switched_on_again_ends_the_spells():
    def refuse():
        raise Error("it is frozen")

    run = Simulation(40_000, 60)
    run.switch_on = refuse
    run.duty_cycle.run()
    assert (run.duty_cycle.failure, run.is_on) == ("it is frozen", False)
