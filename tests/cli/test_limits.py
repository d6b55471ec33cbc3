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
    assert cause in run_capped(400, "dotnet-symbolize", trace).stderr


def deep_samples():
    """Each is a stack of its own, of 400,000 frames. The lengths are 800,007 and 800,001."""
    head = b"\x12\x87\xea\x30\x0a\x81\xea\x30"
    return b"".join(gzip.compress(head + bytes([n]) + b"\x81\x10" * 400_000 + b"\x10\x01", 1) for n in range(1, 82))


@pytest.mark.parametrize(
    ("head", "item", "cause"),
    [
        (b"", b"\x12\0", "no value"),
        (b"", b"\x22\x80\x80\x20" + b"\x22\0" * 2**18, "4,000,000 samples"),
        (b'{"profiles":[', b"{},", "12,000,000 objects"),
        (b"", b"a", "longer than"),
        (b"Nettrace", b"\1", "not NetTrace"),
    ],
    ids=["samples", "lines", "speedscope", "folded", "nettrace"],
)
def test_a_crafted_profile_is_refused_by_a_limit(tmp_path, head, item, cause):
    assert cause in run_capped(600, "dotnet-profile", "--from", write_repeated(tmp_path / "in", head, item, 200)).stderr


def test_a_pprof_file_of_deep_stacks_is_refused_by_a_limit(tmp_path):
    (tmp_path / "in").write_bytes(deep_samples())
    assert "32,000,000 frames" in run_capped(600, "dotnet-profile", "--from", tmp_path / "in").stderr
