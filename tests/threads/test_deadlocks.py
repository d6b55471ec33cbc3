import random

import pytest

from dotnet_bpf.threads.deadlocks import find_cycles, is_confirmed
from dotnet_bpf.threads.dump import LockWait


def waits_of(edges, timed=()):
    return {tid: LockWait(tid, "", tuple(holders), endless=tid not in timed) for tid, holders in edges.items()}


@pytest.mark.parametrize(
    ("edges", "timed", "cycles"),
    [
        ({1: [2], 2: [3]}, (), []),
        ({1: [1]}, (), []),
        ({9: [5], 5: [7], 7: [3], 3: [5], 1: [2], 2: [1]}, (), [[1, 2], [3, 5, 7]]),
        ({1: [2], 2: [1]}, [2], []),
        ({1: [2, 3, 4], 2: [8], 4: [1]}, (), [[1, 4]]),
    ],
)
def test_cycles(edges, timed, cycles):
    assert find_cycles(waits_of(edges, timed)) == cycles


def test_every_cycle_is_real_and_none_is_left_among_the_other_threads():
    chance = random.Random(3)
    for _ in range(500):
        edges = {tid: chance.sample(range(12), chance.randrange(3)) for tid in range(10)}
        cycles = find_cycles(waits_of(edges))
        members = [tid for cycle in cycles for tid in cycle]
        assert len(members) == len(set(members))
        assert all(cycle[at] in edges[cycle[at - 1]] for cycle in cycles for at in range(len(cycle)))
        stuck = edges.keys() - members
        for _ in edges:
            stuck = {tid for tid in stuck if (stuck - {tid}).intersection(edges[tid])}
        assert not stuck


def test_a_cycle_is_confirmed_only_if_it_is_read_again_while_nobody_runs():
    waits, clock = waits_of({1: [2], 2: [1]}), iter(range(100))
    assert is_confirmed([1, 2], waits.get, lambda tid: b"asleep")
    assert not is_confirmed([1, 2], waits.get, lambda tid: next(clock) if tid == 2 else b"asleep")
    assert not is_confirmed([1, 2], waits.get, lambda tid: None)
    assert not is_confirmed([1, 2], waits_of({1: [2], 2: [3]}).get, lambda tid: b"asleep")
