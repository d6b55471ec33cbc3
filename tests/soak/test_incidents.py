"""dotnet-triage, with its default of ten seconds."""

import pytest

from harness import dotnet
from harness.cgroups import CpuCgroup
from harness.incidents import FINDINGS, found, triage, troubled

pytestmark = [pytest.mark.parametrize("version", dotnet.CURRENT), pytest.mark.timeout(600)]


@pytest.mark.parametrize("incident", FINDINGS)
def test_an_incident_comes_first_with_its_method(incident, version):
    with troubled(version) as target:
        assert found(triage(target, "light", incident, seconds=10))[0] == FINDINGS[incident]


def test_a_quota_and_a_slow_route_at_once(version):
    with CpuCgroup() as cgroup, troubled(version, cgroup.prefix) as target:
        cgroup.allow(0.3)
        report = triage(target, "hot", "slow", seconds=10)
    assert found(report) == [("throttled", FINDINGS["hot"][1]), FINDINGS["slow"]]


def test_ten_runs_on_a_healthy_service_find_nothing(version):
    with troubled(version) as target:
        for orders in [[]] * 5 + [["light"]] + [[]] * 4:
            assert found(triage(target, *orders, seconds=10)) == []
