"""The commands with a standard stream closed, and with too little memory."""

import gzip

import pytest

from harness import programs
from harness.dotnet import ROOT

COMMANDS = sorted(path.name for path in (ROOT / "tools").glob("dotnet-*") if not path.suffix)


def in_shell(setup):
    return ["sh", "-c", f'{setup}; exec "$@"', "sh"]


def run_capped(megabytes, command, *arguments):
    prefix = in_shell(f"ulimit -v {megabytes << 10}; export OPENBLAS_NUM_THREADS=1")
    return programs.run(command, *arguments, status=1, prefix=prefix)


def write_repeated(path, head, item, megabytes, tail=b""):
    """Gzip members in a row are one stream."""
    path.write_bytes(gzip.compress(head) + gzip.compress(item * (2**20 // len(item))) * megabytes + gzip.compress(tail))
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_a_closed_standard_output_is_refused(command):
    assert "standard output is closed" in programs.run(command, "x", status=1, prefix=in_shell("exec >&-")).stderr


def test_a_closed_standard_error_puts_no_message_among_the_results(tmp_path):
    (tmp_path / "in").write_text("a;b 1\n")
    assert programs.run("dotnet-profile", "--from", tmp_path / "in", prefix=in_shell("exec 2>&-")).stdout == "a;b 1\n"


@pytest.mark.parametrize(("event", "cause"), [(b"{},", "12,000,000 objects"), (b'{"ph":"M","pid":1000},', "in memory")])
def test_a_trace_of_tiny_events_is_refused(tmp_path, event, cause):
    trace = write_repeated(tmp_path / "t.json.gz", b"[", event, 200)
    assert cause in run_capped(500, "dotnet-symbolize", trace).stderr
