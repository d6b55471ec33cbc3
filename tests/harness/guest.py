"""Running a command under another kernel, in qemu with software emulation and no network."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness.dotnet import DEPS, ROOT

KERNELS = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie"}  # and the release of Debian that has each
TESTED_IN_CI = ["6.1", "6.12"]
SLOWDOWN = int(os.environ.get("GUEST_SLOWDOWN", "1"))  # about how many times slower emulation makes this process


class Machine(NamedTuple):
    qemu: str
    kernel_options: str
    root: Path = Path("/")


# With two CPUs, qemu 7.2 may keep the int3 of kernel code that is being patched, and trap on it for ever.
X86_64 = Machine("qemu-system-x86_64 -cpu Nehalem -smp 1", "console=ttyS0 tsc=reliable")

# The guest sees this machine's files under an overlay that takes all writes and is forgotten. Only /out is kept.
# In another root, the checkout and the runtimes have the same paths as here.
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
set -e
mkdir -p /dev /host /changes /all /new
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /all
mount --bind /all{root} /new
for folder in {shared}; do mkdir -p "/new$folder"; mount --bind "/all$folder" "/new$folder"; done
mkdir -p /new/out
mount -t 9p -o trans=virtio,version=9p2000.L out /new/out
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
echo +memory +cpu > /new/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs run /new/run
cp /bin/busybox /job /new/run
ip link set lo up
exec switch_root /new /run/busybox sh /run/job
"""
_JOB = """cd {folder}
{{ {command}; echo $? > /out/status; }} < /dev/null 2>&1 | cat > /out/output
/run/busybox poweroff -f
"""
# An emulated CPU may stand still for seconds, which the kernel must not take for a fault of its own.
_KERNEL_OPTIONS = "loglevel=5 panic=-1 mitigations=off nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 cryptomgr.notests"
_KEPT_VARIABLES = ("PATH", "HOME", "CI", "XDG_CACHE_HOME", "DOTNET_BPF_DEPS")
_COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|Call [Tt]race|Kernel panic")
_OOM_REPORT = re.compile(r"invoked oom-killer.*?Killed process", re.DOTALL)  # a test may ask for that, trace and all


def run_in_guest(kernel, command, timeout=300, kernel_options="", machine=X86_64):
    """The command's output, both streams in one. It must succeed, and the kernel must log no warning."""
    variables = [f"{name}={os.environ[name]}" for name in _KEPT_VARIABLES if name in os.environ]
    line = shlex.join(["/usr/bin/env", "LANG=C.UTF-8", "GUEST_SLOWDOWN=7", *variables, *map(str, command)])
    shared = [] if machine.root == Path("/") else [str(ROOT), str(DEPS)]
    init = _INIT.format(root=shlex.quote(str(machine.root)), shared=shlex.join(shared))
    with tempfile.TemporaryDirectory() as scratch:
        console, _, status = files = [Path(scratch, name) for name in ("console", "output", "status")]
        for path in files:
            path.touch()
        folder = DEPS / f"linux-{kernel}"
        initrd = _make_initrd(folder, Path(scratch), init, _JOB.format(folder=shlex.quote(os.getcwd()), command=line))
        qemu = [*machine.qemu.split(), "-accel", "tcg", "-m", "4G", "-serial", f"file:{console}"]
        qemu += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
        qemu += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
        qemu += ["-virtfs", f"local,path={scratch},mount_tag=out,security_model=none"]
        qemu += ["-kernel", folder / "vmlinuz", "-initrd", initrd]
        qemu += ["-append", f"{_KERNEL_OPTIONS} {machine.kernel_options} {kernel_options}"]
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            status.write_text("none in time")
        log, text, code = (path.read_text(errors="replace") for path in files)
    assert code.strip() == "0", f"status {code.strip()!r} on Linux {kernel}:\n{text}\n{log}"
    assert not _COMPLAINT.search(_OOM_REPORT.sub("", log)), log
    return text


def _make_initrd(kernel_folder, scratch, init, job):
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
