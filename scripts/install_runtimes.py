"""Installs those of the pinned .NET runtimes that are missing, from conda-forge.

Usage: install_runtimes.py [NAME...]
"""

import fcntl
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.dotnet import DEPS

RUNTIMES = {
    "sdk": ["dotnet-sdk=10.0.100", "dotnet-aspnetcore=10.0.0", "dotnet-runtime=10.0.0"],
    "9.0": ["dotnet-runtime=9.0.4"],
    "8.0": ["dotnet-runtime=8.0.15", "dotnet-aspnetcore=8.0.15"],
    "6.0": ["dotnet-runtime=6.0.36"],
    "3.1": ["dotnet-runtime=3.1.32"],
    "2.1": ["dotnet-runtime=2.1.30"],
    "powershell": ["powershell=7.6.6"],
}
CHANNEL = "conda-forge"
RATTLER = "py-rattler==0.30.0"


def is_installed(name):
    """A package's record is written after its files, so an install that was cut short does not count."""
    records = DEPS / name / "conda-meta"
    return all(any(records.glob(f"{package.replace('=', '-')}-*.json")) for package in RUNTIMES[name])


def find_micromamba():
    """The one on the PATH, else one of our own, which the conda project's Python client fetches."""
    own = DEPS / "micromamba"
    found = shutil.which("micromamba") or shutil.which("micromamba", path=own / "bin")
    if found:
        return found
    print(f"Installing micromamba in {own}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=DEPS) as scratch:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", scratch, RATTLER], check=True)
        script = shutil.copy(Path(__file__).with_name("fetch_micromamba.py"), scratch)
        subprocess.run([sys.executable, script, CHANNEL, own], check=True)
    return own / "bin" / "micromamba"


def install(name):
    print(f"Installing {' '.join(RUNTIMES[name])} in {DEPS / name}", file=sys.stderr)
    shutil.rmtree(DEPS / name, ignore_errors=True)
    command = [find_micromamba(), "create", "--quiet", "--yes", "--root-prefix", DEPS / "downloads"]
    command += ["--prefix", DEPS / name, "--override-channels", "--channel", CHANNEL, *RUNTIMES[name]]
    subprocess.run(command, check=True, stdout=sys.stderr)


def main(names):
    if platform.machine() != "x86_64":
        sys.exit(f"dotnet-bpf runs on x86-64 only, and this machine is {platform.machine()}.")
    DEPS.mkdir(parents=True, exist_ok=True)
    with open(DEPS / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # checkouts share the folder
        for name in names:
            try:
                if not is_installed(name):
                    install(name)
            except subprocess.CalledProcessError:
                sys.exit(f"Could not install {name} from {CHANNEL}; see above. Check the network, and run make again.")
        shutil.rmtree(DEPS / "downloads", ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:] or RUNTIMES)
