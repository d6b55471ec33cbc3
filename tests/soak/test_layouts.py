"""Thousands of generated cases, of which the live tests run a few hundred."""

import pytest

from harness import frames, signatures

VERSIONS = ["6.0", "8.0", "10.0"]

pytestmark = pytest.mark.timeout(1800)


@pytest.mark.parametrize("version", [*VERSIONS, "7.0", "9.0", "2.1", "3.1", "5.0", "mono"])
def test_signatures(tmp_path, version):
    signatures.check(tmp_path, version, count=1000 if version in VERSIONS else 200)


@pytest.mark.parametrize("version", [*VERSIONS, "7.0", "9.0"])
def test_values(tmp_path, version):
    signatures.check(tmp_path, version, count=400 if version in VERSIONS else 100, rich=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_frames(tmp_path, version):
    frames.check(tmp_path, version, seed=2, count=2000)
