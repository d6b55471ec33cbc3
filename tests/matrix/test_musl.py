"""The known answers on musl that take too long for every run of the tests."""

import pytest

from harness import dotnet, musl
from live import test_known_answers as known

ANSWERS = known.test_requests_and_the_routes_of_samples, known.test_triage_finds_a_deadlock_and_a_hot_loop


@pytest.mark.statistical
@pytest.mark.parametrize("answer", ANSWERS)
def test_a_web_service(answer, monkeypatch):
    monkeypatch.setattr(dotnet, "dotnet_command", musl.dotnet_command)
    answer()
