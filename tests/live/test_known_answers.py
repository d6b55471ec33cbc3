"""One known answer for each event and each kind of probe.

These also run under emulation, with other kernels and other releases of bcc. So they check counts and ratios, and
compare times only with the target's own clock.
"""

import contextlib
import http.server
import math
import mmap
import re
import subprocess
import threading
import time
from pathlib import Path

import pytest
from pytest import approx

from dotnet_bpf.collect.events import EVENTS
from harness import arm64, calling, dotnet, guest, musl
from harness.incidents import FINDINGS, found, triage, troubled
from harness.probes import UNTIERED, assert_counted, payments, probe, probe_of_payments, probed, tenants
from harness.programs import Target, Tool, as_nobody_with, run, start_target
from harness.services import assert_as_the_service_counted, requests_of, service, share_with_route
from harness.spiking import SPIKES, Recorder, spiking, told

DOCUMENTED_CAPABILITIES = ("bpf", "perfmon", "sys_ptrace", "dac_override")
if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:  # as Debian's and Ubuntu's kernels have it
    DOCUMENTED_CAPABILITIES += ("sys_admin",)
NEED_HARDWARE = {"cycles", "instructions", "cache-misses", "cache-references", "branches", "branch-misses"}
ANSWERS = {}


@pytest.fixture(params=["glibc"] if arm64.IS_HERE else ["glibc", "musl"])
def each_libc(request, monkeypatch):
    if request.param == "musl":
        monkeypatch.setattr(dotnet, "dotnet_command", musl.dotnet_command)


on_each_libc = pytest.mark.usefixtures("each_libc")


def answer_for(event):
    return lambda check: ANSWERS.setdefault(event, check)


def profile(source, options, orders, before=(), **tool_options):
    """The result, and the target's answers."""
    with start_target(source, **UNTIERED) as target:
        for order in before:
            target.ask(order)
        with Tool("dotnet-profile", *options.split(), target.pid, **tool_options) as tool:
            answers = [target.ask(order) for order in orders]
        assert target.alive
    return tool.result, answers


def assert_three_to_one(result):
    heavy, light = (result.weight(f"Demo.Busy::{name}", "Demo.Busy::Spin") for name in ("Heavy", "Light"))
    assert heavy + light > 300
    assert heavy / (heavy + light) == approx(0.75, abs=0.08)


@answer_for("cpu-clock")
def cpu_time():
    result, _ = profile("Busy.cs", "-F 499", ["split 3000", "deep 400"], before=["split 1"])
    assert_three_to_one(result)
    assert {stack.count("Demo.Busy::Descend") for stack in result.folded if "Demo.Busy::Spin" in stack} == {0, 400}


@answer_for("page-faults")
def page_faults():
    result, _ = profile("Busy.cs", "-e page-faults -c 1", ["fault 1009"], before=["fault 1"])
    assert result.weight("Demo.Busy::Touch") == math.ceil(1009 * 4096 / mmap.PAGESIZE)


@answer_for("context-switches")
def context_switches():
    result, _ = profile("Waits.cs", "-e context-switches -c 1", ["sleep 20"], before=["sleep 1"])
    assert 20 <= result.weight("Demo.Waits::Long") <= 30  # it may also be preempted


@answer_for("offcpu")
def blocked_time():
    result, (times,) = profile("Waits.cs", "-e offcpu", ["sleep 30"], before=["sleep 1", "block"])
    long, short = map(int, times.split())
    assert [result.weight(f"Demo.Waits::{name}") for name in ("Long", "Short")] == approx([long, short], rel=0.15)
    assert result.weight("Demo.Waits::WaitForResult") >= long + short  # it was asleep before the run


@answer_for("wall")
def wall_time():
    result, (times,) = profile("Waits.cs", "-e wall", ["mixed 100"], before=["mixed 1"])
    expected = [int(microseconds) for microseconds in times.split()]
    assert [result.weight(f"Demo.Waits::{name}") for name in ("Work", "Short")] == approx(expected, rel=0.2)


@answer_for("malloc")
def native_allocations():
    for option, freed in ("", 101 * 2003), ("--unfreed", 0):
        result, _ = profile("Leaks.cs", f"-e malloc --max-rate 0 {option}", ["leak 101"], before=["leak 1"])
        assert [result.weight(f"Demo.Leaks::{name}") for name in ("Leak", "Tidy")] == [101 * 1009, freed]


@answer_for("alloc")
def managed_allocations():
    result, _ = profile("Eventful.cs", "-e alloc", ["buffers 100"])
    assert result.weight("Demo.Eventful::MakeBuffers", "System.Byte[]") == approx(100e6, rel=0.1)


@answer_for("exception")
def exceptions():
    result, _ = profile("Eventful.cs", "-e exception", ["throw 101"])
    assert result.weight("Demo.Eventful::Refuse", "Demo.Refusal") == 101


@answer_for("lock")
def lock_waits():
    result, (waited,) = profile("Eventful.cs", "-e lock", ["contend 20"], before=["contend 1"])
    assert result.weight("Demo.Eventful::Enter") == approx(int(waited), rel=0.3)


@answer_for("gc")
def collections():
    result, _ = profile("Eventful.cs", "-e gc", ["full 7"])
    assert "gen 2, induced: 7 collections" in result.stderr


@pytest.mark.parametrize("event", [kind.name for kind in EVENTS if kind.name not in NEED_HARDWARE])
@pytest.mark.statistical
@on_each_libc
def test_event(event):
    """A new event fails here until it has an answer."""
    ANSWERS[event]()


def test_a_first_run_compiles_its_program(tmp_path):
    cold = dotnet.environment(XDG_CACHE_HOME=str(tmp_path))
    assert_three_to_one(profile("Busy.cs", "-F 499", ["split 3000"], before=["split 1"], env=cold)[0])


@pytest.mark.statistical
def test_a_whole_profile_without_root():
    prefix = as_nobody_with(*DOCUMENTED_CAPABILITIES)
    result, _ = profile("Busy.cs", "-F 499", ["split 3000", "fault 50000"], before=["split 1"], prefix=prefix)
    assert_three_to_one(result)
    assert result.weight("Demo.Busy::Touch", "el0t_64_sync" if arm64.IS_HERE else "asm_exc_page_fault")
    assert "warning" not in result.stderr
    assert float(re.search(r"([\d.]+)% of stacks reach", result.stderr)[1]) > 99


@on_each_libc
def test_every_call_of_jit_and_precompiled_code():
    with probed(**UNTIERED) as target:
        target.ask("static+ready 1")
        orders = ["static+ready 509", "static+ready 100 5"]
        report = probe(target, "--max-rate", 0, "Probed::Plain", "System.IO.Directory::Exists", orders=orders)
    assert [(method["calls"], method["exact"]) for method in report.methods] == [(1009, True)] * 2
    assert report.callers("::Plain") == {"Demo.Probed::CallPlain": 1009}
    assert report.callers("::Exists") == {"Demo.Probed::CallFramework": 1009}


@pytest.mark.statistical
@on_each_libc
def test_calls_through_the_tiers():
    """In a single-file app, as for musl and arm64, each new tier is found by polling. So the pace is the machine's."""
    with probed() as target:
        method = probe(target, "Probed::Plain", orders=[f"static 3013 paced {guest.SLOWDOWN}"])["::Plain"]
    assert_counted(method, 3013, least=0.8)


@on_each_libc
def test_latency_arguments_and_a_filter():
    with probed(**UNTIERED) as target:
        target.ask("sometimes 1")
        options = ["--slower-than", 300, "--arg", "milliseconds", "--where", "milliseconds > 0"]
        report = probe(target, *options, "Probed::Nap", orders=["sometimes 30"])
    method = report["::Nap"]
    assert (method["calls"], method["latency"]["timed"], len(report.content["slow_calls"])) == (3, 3, 3)
    assert method["args"] == {"milliseconds": {"400": 3}}
    assert 400e6 <= method["latency"]["p50_ns"] < 500e6


@pytest.mark.statistical
def test_requests_and_the_routes_of_samples():
    with service(**UNTIERED) as target:
        target.ask("mix 8")
        paths = "sync", "checkout", "offload", "gather", "pooled", "loop", "api/orders/burn"
        for path in paths:
            target.ask(f"get /{path}")
        report, (answer,) = requests_of(target, orders=["mix 160"])
        with Tool("dotnet-profile", "-F", 999, "--by", "route", "--async-stacks", target.pid) as tool:
            for path in paths * 8:
                target.ask(f"get /{path}")
    assert_as_the_service_counted(report, answer)
    # Under emulation a method often resumes before its caller awaits it, and until then it has no route.
    assert share_with_route(tool.result) > 0.7


class Answering(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(0.02)
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % (503 if "failing" in self.path else 200))


def test_calls_without_root():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answering) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with calling.Service({"PLAIN": url, **UNTIERED}, mode="worker") as worker:
            orders = "work http plain loop 7", "work http plain failing 1"
            list(map(worker.ask, orders))
            with Tool("dotnet-requests", "--json", worker.pid, prefix=as_nobody_with(*DOCUMENTED_CAPABILITIES)) as tool:
                list(map(worker.ask, orders))
        server.shutdown()
    calls = tool.result.reports[0]["calls"]
    if arm64.IS_HERE:  # arming may take longer than the client keeps an idle connection
        calls = [each for each in calls if each["text"] != "[connect]"]
    assert {(it["text"], it["method"], it["count"], it["failed"]) for it in calls} == {
        (f"GET {url}/item/{{id}}", "Calling.Http::One", 7, 0),
        (f"GET {url}/failing/{{id}}", "Calling.Http::Failing", 1, 1),
    }
    assert all(each["latency"]["p50_ns"] >= 20e6 for each in calls)


@on_each_libc
def test_a_path_and_times_by_its_value():
    with tenants(**UNTIERED) as target:
        target.ask("handle 1")
        options = ["--latency", "--by", "request.TenantId", "--arg", "request.Customer.Name"]
        where = 'request.TenantId.Contains("-1") && return >= 0'
        method = probe(target, *options, "--where", where, "Service::Handle", orders=["handle 60"])["::Handle"]
    assert method["args"] == {"request.Customer.Name": {"Ada": 11, "Bob": 11, "null": 11}}
    assert [(group["calls"], group["timed"]) for group in method["by"].values()] == [(3, 3)] * 11
    assert method["by"]["t-13"]["p50_ns"] >= 30e6


@pytest.mark.statistical
def test_triage_finds_a_deadlock_and_a_hot_loop():
    with troubled(**UNTIERED) as target:
        report = triage(target, "deadlock", "hot")
    assert found(report)[0] == FINDINGS["deadlock"] and FINDINGS["hot"] in found(report)


@contextlib.contextmanager
def overlay(lower, scratch):
    """As a container has it. Its layers are on different file systems, so that a copy-up changes the inode."""
    scratch.mkdir()
    with contextlib.ExitStack() as mounted:

        def mount(kind, options, folder):
            subprocess.run(["mount", "-t", kind, "-o", options, kind, folder], check=True)
            mounted.callback(subprocess.run, ["umount", "--lazy", folder], check=True)

        mount("tmpfs", "rw", scratch)
        upper, work, merged = (scratch / name for name in ("upper", "work", "merged"))
        for folder in upper, work, merged:
            folder.mkdir()
        mount("overlay", f"lowerdir={lower},upperdir={upper},workdir={work}", merged)
        yield merged


def give_away(path):
    subprocess.run(["chown", "-R", "65534", path], check=True)


def test_arguments_of_an_app_that_overlayfs_has_copied_up(tmp_path):
    dll = dotnet.compile_csharp("Probed.cs")
    command = dotnet.dotnet_command(dll)
    with overlay(dll.parent, tmp_path / "app") as app:
        give_away(app)
        with Target(
            [word.replace(str(dll.parent), str(app)) for word in command], dotnet.environment(**UNTIERED)
        ) as target:
            target.ask("order 1")
            # Only root may open /proc/PID/map_files, so others find the file in another way.
            for prefix in (), as_nobody_with(*DOCUMENTED_CAPABILITIES):
                report = probe(target, "--arg", "quantity", "Probed::Order", orders=["order 303"], prefix=prefix)
                assert report["::Order"]["args"] == {"quantity": {"-5": 101, "100": 101, "200": 101}}


@pytest.mark.statistical
@on_each_libc
def test_an_async_method_is_timed_until_its_task_completes():
    with payments(**UNTIERED) as target:
        target.ask("mixed 3")
        report, times = probe_of_payments(target, "--latency", "Payments::Mixed", order="mixed 10")
    assert [report["::Mixed"]["outcomes"][each] for each in ("succeeded", "failed")] == [8, 2]
    assert report["::Mixed"]["latency"]["mean_ns"] > 0.9 * sum(times) / 10


@on_each_libc
def test_a_deadlock_a_busy_thread_and_pending_calls():
    with start_target("Hung.cs") as target:
        for order in ("cycle 3", "awaits 10", "spin"):
            target.ask(order)
        (report,) = run("dotnet-threads", "--json", target.pid).reports
    frames = {thread["tid"]: thread["frames"] for thread in report["threads"]}
    assert [["Demo.Hung::Transfer" in frames[tid] for tid in cycle] for cycle in report["deadlocks"]] == [[True] * 3]
    assert any("Demo.Hung::Spin" in each for each in frames.values())
    assert (report["awaits"][0]["count"], report["awaits"][0]["frames"][0]) == (3, "Demo.Jobs::WaitAsync")


def test_the_recorder_names_a_locks_holder_and_a_death(tmp_path):
    with spiking("10.0", "light", stderr=subprocess.DEVNULL, **UNTIERED) as target:
        target.ask("refresh 1")
        recorder = Recorder(tmp_path, "--when", "contention,died", target.pid)
        target.ask("refresh 5000")  # an emulated service may take seconds to get to the lock
        assert told(recorder.next_incident(120)) == SPIKES["refresh 400"]
        target.ask("crash")
        assert told(recorder.wait().reports[-1]) == ("died", "Spiking.Program::Crash")


def test_precompiled_code_that_overlayfs_copies_up_after_the_start(tmp_path):
    """A uprobe would go on the copy, and never fire."""
    command, root = dotnet.dotnet_command(dotnet.compile_csharp("Probed.cs")), dotnet.dotnet_root("10.0")
    with (
        overlay(root.parent, tmp_path / "runtime") as libraries,
        Target(
            [word.replace(str(root.parent), str(libraries)) for word in command], dotnet.environment(**UNTIERED)
        ) as target,
    ):
        target.ask("ready 1")
        give_away(next(libraries.glob("dotnet/shared/*/*/System.Private.CoreLib.dll")))
        assert probe(target, "System.IO.Directory::Exists", orders=["ready 101"])["::Exists"]["calls"] == 101
