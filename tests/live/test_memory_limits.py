"""Under a real cgroup limit, a command succeeds or refuses, and its target lives."""

import contextlib
import re
import signal

import pytest

from harness import dotnet
from harness.cgroups import CpuCgroup, MemoryCgroup
from harness.incidents import troubled
from harness.programs import Target, Tool, pitfalls, run

ORDERS = 300_000


@contextlib.contextmanager
def limited(version="8.0", orders=ORDERS, survives=True):
    command = dotnet.dotnet_command(dotnet.compile_csharp("Hoard.cs"), version)
    with MemoryCgroup() as cgroup, Target([*cgroup.prefix, *command]) as target:
        target.ask(f"orders {orders}")
        yield cgroup, target
        assert target.ask("orders 0") == str(orders) if survives else target.popen.wait() == -signal.SIGKILL


@pytest.mark.parametrize(
    ("inside", "left_mib", "options", "outcome"),
    [
        (False, 48, [], "of which 16 are kept for the process. Make room"),
        (False, 48, ["--buffer", 8], "it dropped"),
        (False, 64, ["--buffer", 48], None),
        (False, 160, [], None),
        (True, 48, [], "which the two share"),
        (True, 200, [], "this command, which shares that limit"),
        (True, 600, [], None),
    ],
)
def test_a_heap_snapshot_succeeds_or_refuses(inside, left_mib, options, outcome):
    with limited() as (cgroup, target):
        cgroup.leave(left_mib + 1)
        prefix = cgroup.prefix if inside else ()
        result = run("dotnet-heapshot", "--pause", *options, target.pid, prefix=prefix, status=1 if outcome else 0)
    assert outcome in result.stderr if outcome else re.search(rf"{ORDERS:,} .* Demo.Order\n", result.stdout)


def test_a_snapshot_from_a_sidecar_refuses_what_would_kill_the_target():
    with limited() as (cgroup, target), MemoryCgroup() as sidecar:
        cgroup.leave(20)
        assert (
            "Make room" in run("dotnet-heapshot", "--pause", target.pid, prefix=sidecar.sidecar_prefix, status=1).stderr
        )


def test_triage_from_a_sidecar_gives_the_targets_quota():
    with CpuCgroup() as theirs, CpuCgroup() as ours, pitfalls(prefix=theirs.prefix) as target:
        theirs.allow(0.5)
        ours.allow(1.5)
        (report,) = run("dotnet-triage", "--json", target.pid, 0.5, prefix=ours.sidecar_prefix).reports
    assert report["metrics"]["cpu_quota_cores"] == 0.5


def test_a_target_that_has_filled_its_limit_with_page_cache_has_room(tmp_path):
    with MemoryCgroup() as cgroup, pitfalls(prefix=cgroup.prefix) as target:
        cgroup.limit(200)
        target.ask(f"cache 170 {tmp_path}/data")
        (report,) = run("dotnet-triage", "--json", target.pid, 1).reports
        assert (report["findings"], report["warnings"]) == ([], [])
        assert "System.String" in run("dotnet-heapshot", target.pid).stdout


def test_an_analysis_that_outgrows_the_limit_fails_and_kills_nobody(tmp_path):
    with limited(orders=1_000_000) as (cgroup, target):
        run("dotnet-heapshot", "-o", tmp_path / "x.heap", target.pid)
        cgroup.leave(130)
        assert "not enough memory" in run("dotnet-heapshot", tmp_path / "x.heap", prefix=cgroup.prefix, status=1).stderr


def test_a_forced_snapshot_that_gets_its_target_killed_says_so():
    with limited(survives=False) as (cgroup, target):
        cgroup.leave(4)
        result = run("dotnet-heapshot", "--pause", "--force", target.pid, status=1)
    assert f"process {target.pid} died during the run, and its cgroup has counted an out-of-memory" in result.stderr


def test_a_profile_refuses_to_share_a_tight_limit_and_works_from_outside():
    with limited(orders=1) as (cgroup, target):
        cgroup.leave(48)
        assert "which the two share" in run("dotnet-profile", target.pid, 1, prefix=cgroup.prefix, status=1).stderr
        with Tool("dotnet-profile", target.pid) as tool:
            target.ask("spin 300")
    assert tool.result.weight("Demo.Hoard::Spin")


@pytest.mark.parametrize("version", dotnet.CURRENT)
@pytest.mark.checkered
def test_no_event_session_is_opened_in_a_process_that_has_no_room_for_one(version):
    with MemoryCgroup() as cgroup, troubled(version, cgroup.prefix, DOTNET_TieredCompilation="0") as target:
        target.ask("hoard")
        target.ask("hot")
        cgroup.leave(4)
        (report,) = run("dotnet-triage", "--json", target.pid, 1).reports
        assert [finding["kind"] for finding in report["findings"]][:1] == ["memory"]
        assert run("dotnet-profile", target.pid, 0.5).weight("Troubled.Incidents::HotLoop")
        for command in ["dotnet-requests"], ["dotnet-profile", "-e", "exception"]:
            assert "events could push" in run(*command, target.pid, 0.5, status=1).stderr
        assert target.alive


@pytest.mark.parametrize(("left_mib", "said"), [(49, "a buffer of up to 12 MiB"), (10, "a rundown could push")])
def test_a_rundown_fits_the_headroom(left_mib, said):
    with limited("3.1", orders=1) as (cgroup, target):
        target.ask("spin 200")
        cgroup.leave(left_mib)
        assert said in run("dotnet-profile", target.pid, 0.1).stderr
