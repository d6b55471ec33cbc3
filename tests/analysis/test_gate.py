import numpy as np
import pytest

from dotnet_bpf.analysis.comparison import comparable
from dotnet_bpf.analysis.gate import judge
from dotnet_bpf.analysis.noise import Noise, sample_weight
from dotnet_bpf.model import Unit
from harness.profiles import profile_of

USUAL = {"Main;Loop;Heavy;Spin": 3000, "Main;Loop;Light;Spin": 1000, "Main;Log": 200}


def sampled(chance, means):
    return profile_of({stack: int(chance.poisson(mean)) for stack, mean in means.items()})


@pytest.mark.parametrize(
    ("before", "after", "failed"),
    [(10_000, 11_000, False), (10_000, 11_001, True), (10, 20, False), (0, 9, False), (0, 10, True), (900, 100, False)],
)
def test_growth_has_to_pass_both_the_limit_and_the_noise(before, after, failed):
    assert judge(profile_of({"a": before}), profile_of({"a": after}), 10).failed is failed


def test_events_that_are_all_counted_have_no_noise():
    before, after = (profile_of({"a": count}, Unit.THROWS, "exception") for count in (10, 12))
    assert judge(before, after, 10).failed


def test_chance_alone_seldom_fails_a_limit_of_nothing():
    chance = np.random.default_rng(1)
    assert sum(judge(sampled(chance, USUAL), sampled(chance, USUAL), 0).failed for _ in range(2000)) <= 8


def test_the_method_that_grew_comes_first_and_its_callers_are_not_blamed():
    chance = np.random.default_rng(1)
    heavy_first = 0
    for _ in range(200):
        verdict = judge(sampled(chance, USUAL), sampled(chance, {**USUAL, "Main;Loop;Heavy;Spin": 3900}), 10)
        first = verdict.culprits[0]
        assert (first.name, first.callers[0]) in (("Heavy", "Loop"), ("Spin", "Heavy"))
        heavy_first += first.name == "Heavy"
        assert not {"Main", "Log"} & {culprit.name for culprit in verdict.culprits}
    assert heavy_first > 190


def test_a_helper_that_is_slower_for_all_its_callers_is_blamed_alone():
    slower = {stack: weight * 13 // 10 if stack.endswith("Spin") else weight for stack, weight in USUAL.items()}
    assert [culprit.name for culprit in judge(profile_of(USUAL), profile_of(slower), 10).culprits] == ["Spin"]


def test_a_root_that_also_grew_elsewhere_does_not_come_first():
    before = {"Host;Main;Price": 1400, "Host;Main;Pack": 400, "Host;Jit": 80}
    verdict = judge(profile_of(before), profile_of({**before, "Host;Main;Price": 1820, "Host;Jit": 110}), 10)
    assert [culprit.name for culprit in verdict.culprits] == ["Price"]


def test_the_cost_of_being_profiled_comes_last_without_its_callees():
    before = {"Main;Price": 1400, "start;[EventPipe];write": 20}
    after = {"Main;Price": 1820, "start;[EventPipe];write": 90}
    verdict = judge(profile_of(before), profile_of(after), 10)
    assert [culprit.name for culprit in verdict.culprits] == ["Price", "[EventPipe]"]


@pytest.mark.parametrize(
    ("jit", "work", "culprits"),
    [(7020, 3000, None), (6000, 4500, ["Work"]), (7020, 4500, ["Work"]), (9500, 3000, ["[JIT]"])],
)
def test_the_jit_may_vary_by_a_quarter_and_that_excuses_nothing_else(jit, work, culprits):
    before, after = (profile_of({"start;[JIT]": a, "Main;Work": b}) for a, b in ((6000, 3000), (jit, work)))
    verdict = judge(before, after, 10)
    assert ([culprit.name for culprit in verdict.culprits] if verdict.failed else None) == culprits


def test_methods_that_call_each_other_are_named():
    verdict = judge(profile_of({"A;B;A;B": 1000}), profile_of({"A;B;A;B": 2000}), 10)
    assert [(culprit.name, culprit.callers) for culprit in verdict.culprits] == [("A", ["B"]), ("B", ["A"])]


@pytest.mark.parametrize(
    ("unit", "event", "estimated", "expected"),
    [
        (Unit.SAMPLES, "cpu-clock", False, 1),
        (Unit.SAMPLES, "page-faults", True, 40),
        (Unit.BYTES, "alloc", True, 102_400),
        (Unit.MICROSECONDS, "cpu", False, 40),
        (Unit.MICROSECONDS, "lock", False, 0),
    ],
)
def test_what_one_sample_weighs(unit, event, estimated, expected):
    assert sample_weight(profile_of({"a": 40, "b": 900}, unit, event, estimated=estimated)) == expected


def test_scaling_a_profile_up_does_not_make_it_surer():
    before, after = profile_of({"a": 100}, period_ns=10**7), profile_of({"a": 1200}, period_ns=10**6)
    scaled = comparable(before, after, normalize=False)
    assert Noise.between(scaled, after) == (10, 1) and not judge(scaled, after, 10).failed
