"""--by, and several processes in one run."""

import re
import shlex
import time

import pytest

from harness import dotnet, viewers
from harness.containers import Container
from harness.programs import Tool, run, start_target

NAP = "Demo.Waits::Nap"
# The kernel's 15 bytes are the same for the first two, and end inside a character of the third.
NAMES = ["order consumer of shard 1", "order consumer of shard 2", "Größenprüfer計算 mit Anhang"]


def nappers(result):
    return sorted(stack[0].rpartition("/")[0] for stack in result.folded if NAP in stack)


@pytest.mark.parametrize("version", ["6.0", "7.0", "8.0", "9.0", "10.0"])
def test_threads_have_their_full_names_even_if_they_exit_before_the_report(version):
    with start_target("Waits.cs", version) as target:
        for name in NAMES[:2]:
            target.ask(f"named 600000 {name}")
        with Tool("dotnet-profile", "-e", "offcpu", "-m", 100_000, "--by", "thread", target.pid) as tool:
            target.ask(f"named 1000 {NAMES[2]}")
            time.sleep(1.3)
    assert set(nappers(tool.result)) == set(NAMES)


@pytest.mark.parametrize("version", ["6.0", "10.0"])
def test_a_thread_that_the_pool_started_is_not_called_a_pool_thread(version):
    with start_target("Waits.cs", version) as target:
        target.ask("block")
        with Tool("dotnet-profile", "-e", "offcpu", "--by", "thread", target.pid) as tool:
            for order in ("heir 600000", "heir 5", "nap 100"):  # the second ends before it can be seen
                target.ask(order)
    names = {stack[0].rpartition("/")[0]: stack for stack in tool.result.folded if "Demo.Waits::WaitForResult" in stack}
    assert list(names) == [".NET TP Worker" if version == "10.0" else ".NET ThreadPool Worker"]
    heirs = {stack[0] for stack in tool.result.folded if NAP in stack and "Demo.Waits::Main" not in stack}
    assert [name.rpartition("/")[0] for name in heirs] == ["[unnamed]"] * 2


def test_a_containers_threads_have_their_full_names(tmp_path):
    with Container(tmp_path, "Waits.cs") as container:
        for order in (f"named 600000 {NAMES[0]}", "nap 100"):
            container.ask(order)
        result = run("dotnet-profile", "-e", "offcpu", "--by", "thread", container.inner_pid, 0.3)
    assert set(nappers(result)) == {NAMES[0]}


def test_several_processes_are_profiled_until_the_last_exits_and_a_file_can_be_grouped_again(tmp_path):
    path = tmp_path / "both.pb.gz"
    with start_target("Busy.cs", "8.0") as first, start_target("Busy.cs") as second:
        pids = "-p", first.pid, "-p", f"{second.pid},{first.pid}"
        with Tool("dotnet-profile", "-F", 499, "--by", "thread", "-o", path, *pids) as tool:
            first.ask("burn 200")
            first.send("exit 0")
            first.popen.wait()
            second.ask("burn 400")
            second.send("exit 0")
            tool.wait()
    assert f"in Busy (pid {first.pid}, .NET 8), Busy (pid {second.pid}, .NET 10) until" in tool.result.stderr
    as_recorded, by_process = (run("dotnet-profile", "--from", path, *by) for by in ([], ["--by", "process"]))
    for pid, samples in (first.pid, 100), (second.pid, 200):
        assert as_recorded.weight(f"Busy/{pid}", f"dotnet/{pid}") > 0.8 * samples
        assert by_process.weight(f"Busy/{pid}") == as_recorded.weight(f"Busy/{pid}")
        assert by_process.weight(f"dotnet/{pid}") == 0
        assert str(pid) in viewers.pprof("-tags", path)


@pytest.mark.statistical
def test_a_server_that_does_a_commands_work_is_named_and_a_busy_neighbour_is_not():
    with start_target("Busy.cs") as server, start_target("Busy.cs") as neighbour:
        neighbour.send("burn 1200")
        client = f"echo burn 600 >/proc/{server.pid}/fd/0; head -1 /proc/{server.pid}/fd/1"
        handed_over = run("dotnet-profile", "--", "sh", "-c", client).stderr
        job = shlex.join(dotnet.dotnet_command(dotnet.compile_csharp("Busy.cs"), "10.0", "burn 900"))
        done_itself = run("dotnet-profile", "--", "sh", "-c", f"{job}; {client}", env=dotnet.environment()).stderr
    said = re.search(rf"Busy \(pid {server.pid}\): it is not in the profile, and used ([\d.]+) s", handed_over)
    assert float(said[1]) == pytest.approx(0.6, abs=0.15)
    assert f"pid {neighbour.pid})" not in handed_over and f"pid {server.pid})" not in done_itself


def test_a_file_without_the_label_and_a_second_pid_for_another_command_are_refused(tmp_path):
    (tmp_path / "a.folded").write_text("a;b 1\n")
    refusal = run("dotnet-profile", "--from", tmp_path / "a.folded", "--by", "thread", status=1)
    assert "does not tell each stack's thread" in refusal.stderr
    assert "takes only one" in run("dotnet-trace-probe", "-p", 1, "-p", 2, "A::B", status=2).stderr
