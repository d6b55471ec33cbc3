"""Running the commands, installed from a wheel, on arm64 under qemu's software emulation."""

import os
import platform
import shutil
import subprocess
import sys

from harness import dotnet, guest
from harness.bundles import rehosted
from harness.programs import NOBODYS_CACHE

IS_HERE = platform.machine() == "aarch64"
ROOT = dotnet.DEPS / "arm64"
RUNTIME = ROOT / "dotnet"
PYTHON_VERSION = "3.11"  # that of the root
# For each, the release of Debian and the flavour.
KERNELS = {"6.1-arm64": ("bookworm", "arm64"), "6.12-arm64-16k": ("trixie", "arm64-16k")}
SIGNED_LIBC = dotnet.DEPS / "arm64-libc"  # Debian 13's, which signs its return addresses
PYTEST = ["-m", "pytest", "-p", "no:cacheprovider", "--timeout=900", "--rootdir", dotnet.ROOT]

_CACHE = dotnet.BUILD / "arm64-cache"
_ENTER = """
[ -z "$LIBC" ] || /run/busybox cp -af "$LIBC/usr/lib/aarch64-linux-gnu" /usr/lib
mkdir -p "$OF_NOBODY"
mount -t tmpfs cache "$OF_NOBODY"
cp -r "$XDG_CACHE_HOME/." "$OF_NOBODY"
chown -R 65534 "$OF_NOBODY"
exec env "$@"
"""


def dotnet_command(dll, version="10.0", *arguments, web=False):
    """As `dotnet.dotnet_command`."""
    assert version == "10.0"
    links = {path.name: path.parent for path in (ROOT / "aspnetcore").glob("*.dll") if web}
    return [str(part) for part in (rehosted(dll, RUNTIME, RUNTIME, links) / dll.stem, *arguments)]


def install(wheel):
    """Makes the guest's virtual environment here, where that is quick. Gives its Python."""
    folder = dotnet.BUILD / f"arm64-venv-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
    shutil.rmtree(folder, ignore_errors=True)
    packages, python = folder / f"lib/python{PYTHON_VERSION}/site-packages", folder / "bin/python"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", packages, wheel], check=True)
    (packages / "bin").rename(python.parent)
    for script in python.parent.iterdir():
        script.write_text(f"#!{python}\n" + script.read_text().partition("\n")[2])
    python.symlink_to("/usr/bin/python3")
    (folder / "pyvenv.cfg").write_text("home = /usr/bin\n")
    (packages / "dependencies.pth").write_text("/packages\n")
    return python


def run_in_guest(kernel, command, timeout, *, signed=False):
    """With `signed`, the CPU has pointer authentication and libc uses it."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    cpu = "max,pauth-impdef=on,sve=off,sme=off" if signed else "neoverse-n1"
    machine = guest.Machine(f"qemu-system-aarch64 -M virt -cpu {cpu} -smp 2", "console=ttyAMA0", ROOT)
    variables = {"PATH": "/usr/bin:/usr/sbin", "XDG_CACHE_HOME": _CACHE, "PYTHONPATH": dotnet.ROOT / "tests"}
    variables |= {"DOTNET_BPF_DEPS": dotnet.DEPS, "LIBC": SIGNED_LIBC if signed else "", "OF_NOBODY": NOBODYS_CACHE}
    command = [*(f"{name}={value}" for name, value in variables.items()), "sh", "-ec", _ENTER, "sh", *command]
    return guest.run_in_guest(kernel, command, timeout, "sysctl.kernel.perf_event_paranoid=2", machine)
