"""Each way to install gives commands that work away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import dotnet
from harness.programs import Tool, run, start_target

pytestmark = pytest.mark.timeout(600)  # a first run downloads the dependencies

COMMANDS = [
    "heapshot",
    "mapgen",
    "memory",
    "place-probe",
    "profile",
    "recorder",
    "requests",
    "symbolize",
    "threads",
    "trace-probe",
    "triage",
]
# An empty environment, in a mount namespace where the checkout is an empty folder.
HIDE_CHECKOUT = 'cd / && mount -t tmpfs none "$0" && exec env -i "$@"'
ISOLATED = ["unshare", "--mount", "sh", "-c", HIDE_CHECKOUT, str(dotnet.ROOT)]


def call(*command, **options):
    environment = {**os.environ, "PIP_COMPILE": "0", "MAKEFLAGS": ""}  # to compile numpy takes long
    return subprocess.run(command, check=True, env=environment, stdout=subprocess.PIPE, text=True, **options).stdout


def pip_install(folder, requirement):
    call(os.path.realpath(sys.executable), "-m", "venv", "--without-pip", folder)
    call(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--quiet", requirement)
    return folder / "bin"


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # pytest would keep several hundred megabytes


@pytest.fixture
def source(scratch):
    return dotnet.copy_checkout(scratch / "source")


@pytest.fixture(scope="module")
def target():
    with start_target("Probed.cs", DOTNET_TieredCompilation="0") as started:
        started.ask("static 1")
        yield started


def assert_commands_work(folder, target):
    for name in COMMANDS:
        assert call(*ISOLATED, folder / f"dotnet-{name}", "--help").startswith(f"usage: dotnet-{name}")
    with Tool(folder / "dotnet-profile", "-F", 997, target.pid, prefix=ISOLATED) as profile:
        target.ask("hot 300")
    assert profile.result.weight("Demo.Probed::Obey", "Demo.Probed::Hot") > 0
    with Tool(folder / "dotnet-trace-probe", "-f", target.pid, "Probed::Plain", prefix=ISOLATED) as probe:
        target.ask("static 1009")
    assert probe.result.weight("Demo.Probed::Plain") == 1009


def test_a_wheel_holds_every_file_and_works(source, scratch, target):
    folders = {"dotnet_bpf": source / "lib" / "dotnet_bpf", "dotnet_bpf/bpf": source / "bpf"}
    files = {f"{name}/{p.relative_to(top)}" for name, top in folders.items() for p in top.rglob("*") if p.is_file()}
    call(sys.executable, "-m", "build", "--outdir", scratch, source)  # by way of the source distribution
    (wheel,) = scratch.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    shutil.rmtree(source)
    assert_commands_work(pip_install(scratch / "venv", wheel), target)


def test_a_git_url_works(source, scratch, target):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Test"]):
        call(*git, *arguments)
    commands = pip_install(scratch / "venv", f"git+file://{source}")
    shutil.rmtree(source)
    assert_commands_work(commands, target)


def test_a_bcc_collection_works_and_is_removed_again(source, scratch, target):
    stage = scratch / "the stage"
    variables = [f"DESTDIR={stage}", "PREFIX=/opt/bcc", f"VENV={sys.prefix}"]
    call("make", "-C", source, "install-bcc", *variables, umask=0o077)
    shutil.rmtree(source)
    share = stage / "opt" / "bcc" / "share"
    for place in (
        "bcc/tools/doc/dotnet-{}_example.txt",
        "bcc/man/man8/dotnet-{}.8",
        "bash-completion/completions/dotnet-{}",
        "zsh/site-functions/_dotnet-{}",
    ):
        assert all((share / place.format(name)).is_file() for name in COMMANDS)
    assert [path for path in stage.rglob("*") if not path.stat().st_mode & 0o004] == []
    assert (share / "bcc" / "tools" / "dotnet-profile").read_text().startswith("#!/usr/bin/python3 ")
    assert_commands_work(share / "bcc" / "tools", target)
    call("make", "-C", dotnet.ROOT, "uninstall-bcc", *variables)
    assert [path for path in stage.rglob("*") if not path.is_dir()] == []


def test_a_launcher_needs_no_venv_and_names_what_its_python_lacks(source, target):
    launcher = source / "tools" / "dotnet-profile"
    with_dependencies = {"PATH": str(Path(sys.executable).parent)}
    assert "Sampling" in run(launcher, target.pid, 0.1, env=with_dependencies).stderr
    bare = subprocess.run([sys.executable, "-S", launcher, "1"], capture_output=True, text=True)
    assert bare.returncode == 1
    assert "pyelftools" in bare.stderr and f"make -C {source} venv" in bare.stderr


def test_the_demo_uses_the_dotnet_on_the_path_and_finds_the_shops_flaw():
    path = f"{dotnet.dotnet_root('10.0')}:{os.defpath}"
    variables = {"PATH": path, "DOTNET_BPF_DEPS": os.devnull, "PYTHONPATH": str(dotnet.ROOT / "tests")}
    shown = call(
        "env", *(f"{name}={value}" for name, value in variables.items()), sys.executable, dotnet.ROOT / "demo/run.py"
    )
    profile, probe, latency = shown.split("$ dotnet-trace-probe")
    assert "1. N-PLUS-ONE in Shop.Basket::InStock" in profile
    assert "Shop.Catalog::Find" in profile
    assert "Shop.Cart::Total" in probe and "Shop.Offers::Discount" in probe
    assert "Shop.Bank::Charge (Shop.cs:" in latency.split("AWAITED\n")[1].splitlines()[0]
