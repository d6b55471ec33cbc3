"""Each failure of dotnet-profile is one message, with the cause and the fix."""

import os
import re
import subprocess
import sys

import pytest

from dotnet_bpf.kernel.bpf.bcc_loader import load_bcc
from harness.programs import AS_NOBODY, as_nobody_with, installed, run, start_target


@pytest.fixture(scope="module")
def pid():
    with start_target("Busy.cs") as target:
        yield target.pid


def refusal(*arguments):
    (message,) = run("dotnet-profile", *arguments, status=1).stderr.splitlines()
    return message


def run_under(wrapper, *arguments):
    return run("dotnet-profile", *arguments, status=1, prefix=wrapper)


def test_no_such_process():
    assert "no such process" in refusal(2**22 + 1)


def test_not_a_dotnet_process():
    assert "not a .NET process" in refusal(os.getpid())


def test_an_unwritable_output_is_found_before_the_run(pid, tmp_path):
    assert "cannot write" in refusal("-o", tmp_path / "missing" / "x.html", pid)


def test_a_frequency_that_the_kernel_forbids(pid):
    assert "more than the kernel allows" in refusal("-F", 10**9, pid)


def test_a_command_that_does_not_exist():
    assert "cannot run /no/such/program" in run("dotnet-profile", "--", "/no/such/program", status=1).stderr


def test_not_root_shows_the_sudo_line_with_the_full_path(pid):
    assert f"sudo {installed('dotnet-profile')} -F 49 {pid}" in run_under(AS_NOBODY, "-F", 49, pid).stderr


def test_root_without_the_capabilities(pid):
    powerless = ["setpriv", "--bounding-set", "-sys_admin,-bpf,-perfmon"]
    assert "CAP_BPF" in run_under(powerless, pid).stderr


@pytest.mark.parametrize("lacking", ["bpf", "perfmon", "sys_ptrace", "dac_override"])
@pytest.mark.parametrize("event", ["cpu-clock", "exception"])
def test_the_one_capability_that_is_lacking_is_named(pid, lacking, event):
    held = {"bpf", "perfmon", "sys_ptrace", "dac_override"} - {lacking}
    (message,) = run_under(as_nobody_with(*held), "-e", event, pid, 0.1).stderr.splitlines()
    assert re.findall(r"CAP_\w+", message) == [f"CAP_{lacking.upper()}"]


def test_kernel_frames_have_names_without_cap_syslog(pid):
    prefix = as_nobody_with("bpf", "perfmon", "sys_ptrace", "dac_override")
    assert "futex_wait" in run("dotnet-profile", "-e", "offcpu", "-I", "-f", pid, 0.1, prefix=prefix).stdout


def test_only_the_api_needs_bcc(pid, tmp_path):
    hide = f'mount -t tmpfs none {os.path.dirname(load_bcc().__file__)} && exec "$@"'
    hidden = ["unshare", "--mount", "sh", "-c", hide, "sh"]
    hidden += ["env", f"XDG_CACHE_HOME={tmp_path}"]
    assert "Demo.Busy::Main" in run("dotnet-threads", pid, prefix=hidden).stdout
    assert "apt install python3-bpfcc" in " ".join(run("dotnet-profile", "--check", prefix=hidden).stdout.split())


def test_check_lists_what_works_for_a_process(pid):
    rows = {
        line[:29].strip(): line[29:].split(maxsplit=1)
        for line in run("dotnet-profile", "--check", pid).stdout.splitlines()
    }
    assert {rows[f"BPF program {name}.c"][0] for name in ("sample", "offcpu", "malloc", "probe")} == {"yes"}
    assert rows["names of JIT code"] == ["yes", "from the runtime's memory"]
    assert rows["whole stacks"] == rows["runtime events and heapshots"] == ["yes"]
    assert rows["its debug registers"] == ["yes", "4 of 4 debug registers are free"]


def test_check_names_the_setting_that_is_in_the_way():
    with start_target("Busy.cs", DOTNET_EnableDiagnostics="0") as target:
        report = run("dotnet-profile", "--check", target.pid).stdout
    assert "from the runtime's memory" in report
    assert "DOTNET_EnableDiagnostics=0" in report


def test_the_printed_program_is_whole():
    """Stock bcc compiles what --ebpf prints."""
    compile_it = (
        "import os, sys; from dotnet_bpf.kernel.bpf import bcc_loader, sources;"
        "os.environ['BCC_KERNEL_SOURCE'] = str(sources.source_folder() / 'kernel_headers');"
        "print(len(bcc_loader.load_bcc().BPF(text=sys.stdin.read()).dump_func('walk_sample')))"
    )
    text = run("dotnet-profile", "--ebpf").stdout
    assert int(subprocess.check_output([sys.executable, "-c", compile_it], input=text, text=True)) > 1000
