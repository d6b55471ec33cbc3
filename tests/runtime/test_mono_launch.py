"""Which commands get Mono's switches, and where."""

import os

import pytest

from dotnet_bpf.runtime.mono.launch import MonoLaunch


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("MONO_DEBUG", raising=False)
    monkeypatch.delenv("MONO_ENV_OPTIONS", raising=False)


def program(folder, name, content):
    (folder / name).write_text(content)
    (folder / name).chmod(0o755)
    return str(folder / name)


@pytest.mark.parametrize("command", [["true", "app.dll"], ["no-such-program"], [""], []])
def test_other_commands_stay_as_they_are(command):
    launch = MonoLaunch(command)
    assert (launch.command, launch.environment, launch.diagnostics) == (command, {}, [])


def test_a_wrapper_keeps_its_arguments_and_the_users_options_come_last(monkeypatch):
    monkeypatch.setenv("MONO_ENV_OPTIONS", "--debug")
    launch = MonoLaunch(["nice", "mono", "app.exe"])
    assert launch.command == ["nice", "mono", "app.exe"]
    assert launch.environment == {"MONO_ENV_OPTIONS": "--jitmap -O=-aot --debug", "MONO_DEBUG": "disable_omit_fp"}


def test_a_program_that_runs_only_precompiled_keeps_its_images():
    assert MonoLaunch(["nice", "mono", "--full-aot", "app.exe"]).environment["MONO_ENV_OPTIONS"] == "--jitmap"


def test_a_compilers_failure_is_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program(tmp_path, "mcs", "#!/bin/sh\necho out of order >&2; exit 1\n")
    os.symlink(program(tmp_path, "mono-sgen", ""), tmp_path / "cli")
    launch = MonoLaunch(["cli", "app.exe"])
    assert launch.command == ["cli", "--jitmap", "-O=-aot", "app.exe"]
    assert f"{tmp_path}/mcs failed: out of order" in launch.diagnostics[0].text
