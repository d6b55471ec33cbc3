"""Running a command under another kernel, in qemu with software emulation and no network."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.dotnet import DEPS

KERNELS = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie"}  # and the release of Debian that has each
ARM64_KERNELS = {
    "6.1-arm64": ("bookworm", "arm64"),
    "6.12-arm64": ("trixie", "arm64"),
    "6.12-arm64-16k": ("trixie", "arm64-16k"),
}
TESTED_IN_CI = ["6.1", "6.12"]

# The guest's root is this machine's, under an overlay that takes all writes and is forgotten.
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
set -e
mkdir -p /dev /host /changes /new
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs run /new/run
cp /bin/busybox /job /new/run
ip link set lo up
stty -F /dev/ttyS1 raw
exec switch_root /new /run/busybox sh /run/job
"""
_JOB = """cd {folder}
{{ {command}; echo $? > /dev/ttyS2; }} < /dev/null 2>&1 | cat > /dev/ttyS1
/run/busybox poweroff -f
"""
# An emulated CPU may stand still for seconds, which the kernel must not take for a fault of its own.
_KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=5 panic=-1 mitigations=off tsc=reliable nosoftlockup rcupdate.rcu_cpu_stall_suppress=1"
)
_KEPT_VARIABLES = ("PATH", "HOME", "CI", "XDG_CACHE_HOME", "DOTNET_BPF_DEPS")
COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|Call Trace|Kernel panic")


def run_in_guest(kernel, command, timeout=300, kernel_options=""):
    """The command's output, both streams in one. It must succeed, and the kernel must log no warning."""
    variables = [f"{name}={os.environ[name]}" for name in _KEPT_VARIABLES if name in os.environ]
    line = shlex.join(["/usr/bin/env", "LANG=C.UTF-8", *variables, *map(str, command)])
    with tempfile.TemporaryDirectory() as scratch:
        console, output, status = (Path(scratch, name) for name in ("console", "output", "status"))
        folder = DEPS / f"linux-{kernel}"
        initrd = make_initrd(folder, Path(scratch), _JOB.format(folder=shlex.quote(os.getcwd()), command=line))
        # With two CPUs, qemu 7.2 may keep the int3 of kernel code that is being patched, and trap on it for ever.
        qemu = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "4G"]
        qemu += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
        qemu += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
        qemu += [word for port in (console, output, status) for word in ("-serial", f"file:{port}")]
        qemu += ["-kernel", folder / "vmlinuz", "-initrd", initrd, "-append", f"{_KERNEL_OPTIONS} {kernel_options}"]
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            status.write_text("none in time")
        log, text, code = (path.read_text(errors="replace") for path in (console, output, status))
    assert code.strip() == "0", f"status {code.strip()!r} on Linux {kernel}:\n{text}\n{log}"
    assert not COMPLAINT.search(log), log
    return text


def make_initrd(kernel_folder, scratch, job, init=_INIT):
    tree, archive = scratch / "initrd", scratch / "initrd.cpio"
    shutil.copytree(kernel_folder / "modules", tree / "modules")
    (tree / "bin").mkdir()
    shutil.copy(kernel_folder / "busybox", tree / "bin")
    (tree / "job").write_text(job)
    (tree / "init").write_text(init)
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    subprocess.run(["cpio", "--quiet", "-o", "-H", "newc", "-O", archive], input=names, text=True, cwd=tree, check=True)
    return archive
