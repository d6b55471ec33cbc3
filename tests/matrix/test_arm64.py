"""Each command's known answers on arm64, from a wheel, under emulation."""

import subprocess
import sys

import pytest

from dotnet_bpf.kernel.bpf.sources import all_variants
from harness import arm64, dotnet, verifier

pytestmark = [pytest.mark.timeout(7200), pytest.mark.xdist_group("arm64")]

ANSWERS = [
    "test_known_answers.py",
]
CPUS = {"6.1-arm64": arm64.PLAIN_CPU, "6.12-arm64": arm64.PLAIN_CPU, "6.12-arm64-16k": arm64.SIGNING_CPU}
