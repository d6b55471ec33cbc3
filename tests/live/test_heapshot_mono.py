"""Mono's log profiler listens on every interface, so each Mono here has a network namespace of its own."""

import gzip
import re
import subprocess
import sys

import pytest

from harness import programs
from harness.mono import compile_for_mono, start_mono

PORT_OFFSET = 36
BYSTANDER = """
import select, socket
server = socket.create_server(("127.0.0.1", 4242))
print("ready", flush=True)
input()
print("contacted" if select.select([server], [], [], 0)[0] else "left alone", flush=True)
"""


def start_logging(options, log):
    mono = ["mono", f"--profile=log:{options},output={log}", compile_for_mono("Hoard.cs")]
    return programs.Target(["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *mono])


def finish(target):
    target.popen.stdin.close()
    assert target.popen.wait() == 0


def totals(result):
    return {row["name"]: (row["count"], row["bytes"]) for row in result.reports[0]["types"]}


def totals_by_mprof_report(log):
    command = ["mprof-report", "--reports=heapshot", "--verbose", log]
    last = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("Heap shot ")[-1]
    rows = re.findall(r"^\t +(\d+) +(\d+) +\d+ (\S+)", last, re.MULTILINE)
    return {name: (int(count), int(size)) for size, count, name in rows}


def test_a_live_shot_equals_mprof_reports_and_the_log_reads_the_same_later(tmp_path):
    log = tmp_path / "output.mlpd"
    with start_logging("heapshot=ondemand", log) as target:
        target.ask("orders 3")
        assert totals(programs.run("dotnet-heapshot", "--json", target.pid))["Demo.Order"][0] == 3
        target.ask("orders 100000")
        result = programs.run("dotnet-heapshot", "--json", target.pid)
        finish(target)
    order = next(row for row in result.reports[0]["types"] if row["name"] == "Demo.Order")
    assert order["count"] == 100_003
    assert order["root_path"] == ["static Demo.Hoard", "System.Collections.Generic.List<Demo.Order>", "Demo.Order[]"]
    assert totals(result) == totals_by_mprof_report(log)
    assert re.search(r"anyone who can reach TCP port \d+.*will pause.*was paused for", result.stderr, re.DOTALL)
    (tmp_path / "zipped").write_bytes(gzip.compress(log.read_bytes(), 1))
    assert totals(programs.run("dotnet-heapshot", "--json", tmp_path / "zipped")) == totals(result)


@pytest.mark.parametrize("events", ["alloc,exception,monitor,gchandle,gcmove,finalization,jit,counter", "calls,zip"])
def test_samples_are_read_among_every_other_kind_of_event(tmp_path, events):
    with start_logging(f"sample=500,{events}", tmp_path / "x.mlpd") as target:
        for order in "orders 1009", "handle", "spin 300":
            target.ask(order)
        finish(target)
    result = programs.run("dotnet-profile", "--from", tmp_path / "x.mlpd")
    assert result.weight("Demo.Hoard::Main", "Demo.Hoard::Obey", "Demo.Hoard::Spin") >= 5


def test_a_port_that_another_process_holds_is_never_contacted(tmp_path):
    with start_logging("heapshot=ondemand", tmp_path / "x.mlpd") as target:
        with open(tmp_path / "x.mlpd", "r+b") as log:
            log.seek(PORT_OFFSET)
            log.write((4242).to_bytes(2, "little"))
        with programs.Target(
            ["nsenter", "--net", "--target", str(target.pid), sys.executable, "-c", BYSTANDER]
        ) as other:
            assert "Nothing was sent" in programs.run("dotnet-heapshot", target.pid, status=1).stderr
            assert other.ask("") == "left alone"


def test_a_mono_that_cannot_answer_gets_a_hint(tmp_path):
    with start_mono(compile_for_mono("Hoard.cs")) as plain, start_logging("zip", tmp_path / "x.mlpd") as zipping:
        assert "without the log profiler" in programs.run("dotnet-heapshot", plain.pid, status=1).stderr
        assert "zips its log" in programs.run("dotnet-heapshot", zipping.pid, status=1).stderr
        assert "runs Mono" in programs.run("dotnet-profile", "-e", "gc", plain.pid, status=1).stderr
    with start_logging("sample", tmp_path / "heapshot.mlpd") as sampling:
        assert "takes no heapshots" in programs.run("dotnet-heapshot", sampling.pid, status=1).stderr
