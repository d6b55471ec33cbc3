"""Running a command in another release of Debian, with its bcc, Python and C library."""

import os
import shutil
import subprocess

from harness.dotnet import DEPS, ROOT

USERLANDS = {"bullseye": "0.18", "bookworm": "0.26", "trixie": "0.31", "sid": "the newest"}  # and the bcc of each
CONDA_PYTHON = "python-3.10"  # bullseye's own is too old. This build also lacks os.pidfd_open and the like.
PYTHON = "/opt/dotnet-bpf/bin/python"

_ENTER = """
set -e
root=$1 checkout=$2 deps=$3
shift 3
mount --bind "$root" "$root"
mount -t tmpfs tmp "$root/tmp"
for folder in /proc /sys /dev /etc/ssl/certs "$checkout" "$deps"; do
    mkdir -p "$root$folder"
    mount --rbind "$folder" "$root$folder"
done
exec chroot "$root" /usr/bin/env --chdir "$checkout" -u XDG_CACHE_HOME DOTNET_BPF_DEPS="$deps" USER=root "$@"
"""


def inside(suite, *command):
    """The command line that runs it there. The checkout and the runtimes have the same paths as here."""
    return ["unshare", "--mount", "sh", "-c", _ENTER, "sh", DEPS / f"debian-{suite}", ROOT, DEPS, *command]


def install_wheel(suite, wheel):
    """As a user would, into a new virtual environment."""
    root = DEPS / f"debian-{suite}"
    for name in ("/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf"):  # for pip
        if os.path.exists(name):
            shutil.copy(name, root / "etc")
    shutil.copy(wheel, root / "var/tmp")
    base = DEPS / CONDA_PYTHON / "bin/python" if suite == "bullseye" else "/usr/bin/python3"
    subprocess.run(inside(suite, base, "-m", "venv", "--clear", "/opt/dotnet-bpf"), check=True)
    packages = [f"/var/tmp/{wheel.name}", "pytest", "pytest-timeout"]
    subprocess.run(inside(suite, PYTHON, "-m", "pip", "install", "--quiet", *packages), check=True)
