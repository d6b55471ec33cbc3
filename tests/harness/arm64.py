"""Running the commands, installed from a wheel, on arm64 under qemu's software emulation."""

import os
import pickle
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dotnet_bpf.kernel.bpf.compiler import compile_program  # noqa: F401
from harness import dotnet
from harness.bundles import rehosted
from harness.guest import COMPLAINT, make_initrd

IS_HERE = platform.machine() == "aarch64"
ROOT = dotnet.DEPS / "arm64"
VENV, CACHE = dotnet.BUILD / "arm64-venv", dotnet.BUILD / "arm64-cache"
PYTHON = VENV / "bin/python"

# The checkout and the runtimes have the same paths as here. Only /out keeps what is written.
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
set -e
mkdir -p /dev /host /changes /new /shared
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
mount -t tmpfs changes /changes
mkdir /changes/1 /changes/2 /changes/3 /changes/4
mount -t overlay -o lowerdir=/host{root},upperdir=/changes/1,workdir=/changes/2 root /new
mount -t overlay -o lowerdir=/host,upperdir=/changes/3,workdir=/changes/4 shared /shared
for folder in {folders}; do mkdir -p /new$folder; mount --bind /shared$folder /new$folder; done
mkdir -p /new/out
mount -t 9p -o trans=virtio,version=9p2000.L out /new/out
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs run /new/run
cp /bin/busybox /job /new/run
ip link set lo up
exec switch_root /new /run/busybox sh /run/job
"""
_JOB = """cd {folder}
{command} < /dev/null > /out/output 2>&1
echo $? > /out/status
/run/busybox poweroff -f
"""
_KERNEL_OPTIONS = "console=ttyAMA0 loglevel=5 panic=-1 mitigations=off nosoftlockup rcupdate.rcu_cpu_stall_suppress=1"
_KERNEL_OPTIONS += " sysctl.kernel.perf_event_paranoid=2 cryptomgr.notests"
WITHOUT_SIGNATURES, WITH_SIGNATURES = "neoverse-n1", "max,pauth-impdef=on,sve=off,sme=off"


def dotnet_command(dll, version="10.0", *arguments, web=False):
    """As `dotnet.dotnet_command`, for the guest."""
    assert version == "10.0"
    links = {path.name: "/aspnetcore" for path in (ROOT / "aspnetcore").glob("*.dll") if web}
    return [str(part) for part in (rehosted(dll, ROOT / "dotnet", "/dotnet", links) / dll.stem, *arguments)]


def install(wheel):
    """Makes the guest's virtual environment here, where that is quick."""
    shutil.rmtree(VENV, ignore_errors=True)
    packages = VENV / "lib/python3.11/site-packages"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", packages, wheel], check=True)
    (packages / "bin").rename(VENV / "bin")
    for script in (VENV / "bin").iterdir():
        script.write_text(f"#!{PYTHON}\n" + script.read_text().partition("\n")[2])
    PYTHON.symlink_to("/usr/bin/python3")
    (VENV / "pyvenv.cfg").write_text("home = /usr/bin\n")
    (packages / "dependencies.pth").write_text("/packages\n")


def compile_programs(variants):
    """Puts them in the guest's cache. Its bcc is the same release as ours, or else it compiles them itself."""
    CACHE.mkdir(parents=True, exist_ok=True)
    script = (
        "import pickle, sys; from harness import arm64; list(map(arm64.compile_program, pickle.load(sys.stdin.buffer)))"
    )
    environment = {**os.environ, "XDG_CACHE_HOME": str(CACHE), "PYTHONPATH": str(dotnet.ROOT / "tests")}
    chosen = pickle.dumps([variant._replace(cpu="aarch64") for variant in variants])
    subprocess.run([sys.executable, "-c", script], input=chosen, env=environment, check=True)


def run_in_guest(kernel, command, out, timeout=1800, cpu=WITHOUT_SIGNATURES):
    """The command's output. It must succeed, and the kernel must log no warning. Its /out is the folder `out`."""
    variables = {"PATH": "/usr/bin:/usr/sbin", "HOME": "/root", "LANG": "C.UTF-8", "XDG_CACHE_HOME": CACHE}
    variables |= {"DOTNET_BPF_DEPS": dotnet.DEPS, "PYTHONPATH": dotnet.ROOT / "tests"}
    line = shlex.join(["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items()), *map(str, command)])
    folder = dotnet.DEPS / f"linux-{kernel}"
    with tempfile.TemporaryDirectory() as scratch:
        init = _INIT.format(root=ROOT, folders=f"{dotnet.ROOT} {dotnet.DEPS}")
        initrd = make_initrd(folder, Path(scratch), _JOB.format(folder=dotnet.ROOT, command=line), init)
        qemu = ["qemu-system-aarch64", "-M", "virt", "-cpu", cpu, "-accel", "tcg", "-smp", "2", "-m", "4G"]
        qemu += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", f"file:{out / 'console'}"]
        qemu += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
        qemu += ["-virtfs", f"local,path={out},mount_tag=out,security_model=none"]
        qemu += ["-kernel", folder / "vmlinuz", "-initrd", initrd, "-append", _KERNEL_OPTIONS]
        for name in ("output", "status"):
            (out / name).write_text("")
        subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=timeout)
    log, text, status = ((out / name).read_text(errors="replace") for name in ("console", "output", "status"))
    assert status.strip() == "0", f"status {status.strip()!r} on Linux {kernel}:\n{text}\n{log}"
    assert not COMPLAINT.search(log), log
    return text
