import os
import shutil
import subprocess

import pytest

from dotnet_bpf.errors import Error
from dotnet_bpf.runtime.detect import Family, detect
from dotnet_bpf.targets.discovery import application_name, find_process
from harness import dotnet
from harness.bundles import single_file
from harness.programs import Target


def test_by_entry_assembly_in_any_case_unless_it_is_ambiguous(tmp_path):
    name = f"Shop{os.getpid()}"
    command = dotnet.dotnet_command(shutil.copy(dotnet.compile_csharp("Busy.cs"), tmp_path / f"{name}.dll"))
    with Target(command) as first:
        for text in (name, f"{name.lower()}.dll", str(first.pid)):
            with find_process(text) as process:
                assert (process.pid, application_name(process)) == (first.pid, name)
        with pytest.raises(Error, match=f"no .NET process is named '{name}x'"):
            find_process(f"{name}x")
        with Target(command) as second, pytest.raises(Error, match="ambiguous") as failure:
            find_process(name)
        assert f"{first.pid} (" in str(failure.value) and f"{second.pid} (" in str(failure.value)


def test_a_program_that_has_only_just_started_is_waited_for():
    command = ["sh", "-c", 'sleep 0.1; exec "$@"', "sh", single_file("Busy.cs")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=dotnet.environment(), **pipes) as child, find_process(str(child.pid)) as process:
        assert detect(process, process.maps())[:2] == (Family.CORECLR, 10)
        child.communicate()


def test_any_other_process_is_refused():
    with pytest.raises(Error, match=r"is not a \.NET process"):
        find_process(str(os.getpid()))
