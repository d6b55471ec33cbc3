"""The schedule of turns, on a simulated clock, and the judgement of a hot loop."""

import random
from collections import Counter

import pytest
from pytest import approx

from dotnet_bpf.abi.probe import ThreadGaps
from dotnet_bpf.probe.estimates.periods import Loop
from dotnet_bpf.probe.estimates.turns import Schedule

MS = 10**6


def schedule_of(sizes, registers=4):
    now = [0.0]
    schedule = Schedule(random.Random(1), lambda: now[0])
    schedule.set_methods({name: [(name, at) for at in range(size)] for name, size in enumerate(sizes)}, registers)
    return schedule, now


def test_a_round_gives_each_method_one_turn_with_all_its_sites_that_fit():
    schedule, _ = schedule_of([1, 2, 2, 3, 6, 1, 1])
    schedule.advance()
    turns = []
    for _ in range(schedule.weight):
        turns.append(schedule.sites())
        schedule.advance()
    assert max(map(len, turns)) == 4
    assert Counter(name for turn in turns for name, _ in turn) == dict(enumerate([1, 2, 2, 3, 4, 1, 1]))


def test_uneven_turns_are_corrected_for():
    schedule, now = schedule_of([1] * 10)
    chance, counted = random.Random(2), Counter()
    for _ in range(50):
        schedule.advance()
        seconds = chance.choice([0.02, 0.02, 0.3])
        now[0] += seconds
        for name, _ in schedule.sites():
            counted[name] += seconds * schedule.weight
    shares = schedule.shares(clear=True)
    assert [counted[name] * shares[name].correction for name in range(10)] == approx([now[0]] * 10)
    assert schedule.shares(clear=True) == {}


def test_a_method_that_never_had_a_turn_has_a_share_of_nothing():
    schedule, now = schedule_of([1] * 8)
    schedule.advance()
    now[0] = 1
    assert sorted(share.armed for share in schedule.shares(clear=False).values()) == [0] * 4 + [1] * 4


def loop_of(period_ns, *, found_in_loop=20, running=1.0, spread_ns=500, breaks=0):
    def sums(mean):
        return 200, 200 * mean, 200 * (mean**2 + spread_ns**2)

    loop = Loop()
    for number in range(20):
        loop.add_measurement(
            {7: ThreadGaps(0, 0, number < found_in_loop, breaks, *sums(5000), *sums(5000 + period_ns))}
        )
        loop.add_pause(100 * MS, {7: int(100 * MS * running), 8: 100 * MS})
    return loop.unseen()


def test_a_steady_loop_is_estimated_from_its_own_threads_time():
    assert loop_of(1000) == (approx(2e6), False)
    assert loop_of(1000, found_in_loop=10, running=0.5) == (approx(1e6), False)


@pytest.mark.parametrize(("period_ns", "spread_ns"), [(-20, 500), (100, 500), (1000, 20_000)])
def test_a_period_that_is_lost_in_the_noise_gives_a_bound(period_ns, spread_ns):
    calls, is_lower_bound = loop_of(period_ns, spread_ns=spread_ns)
    assert is_lower_bound and 0 < calls < 2e9 / max(1, period_ns)


def test_a_thread_that_also_does_other_work_gets_only_a_bound():
    assert loop_of(1000, found_in_loop=8) == loop_of(1000, breaks=1) == (0, True)
    assert loop_of(100_000, found_in_loop=8) is None  # the traps hardly slow it
    assert Loop().unseen() is None
