"""Starts the sample shop with no preparation, and finds its three flaws. Run it with `sudo make demo`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness.dotnet import CORE, ROOT, WEB, dotnet_root, environment
from harness.programs import installed

OLDEST_VERSION = 8
WARM_UP_SECONDS = 2
SECONDS = "3"


class Dotnet(NamedTuple):
    host: str
    compiler: Path
    core: Path
    web: Path


def newest(host, listing, name=""):
    """The folder of the newest release in a listing whose rows read `NAME VERSION [FOLDER]`."""
    rows = subprocess.run([host, listing], env=environment(), capture_output=True, text=True).stdout
    found = re.findall(rf"^{re.escape(name)} ?(\d+\.\d+\.\d+) \[(.*)\]$", rows, re.MULTILINE)
    folders = {tuple(map(int, version.split("."))): Path(folder, version) for version, folder in found}
    return folders[max(folders)] if folders and max(folders)[0] >= OLDEST_VERSION else None


def inspect(host):
    """What the demo needs of this dotnet, or None if it lacks the compiler or ASP.NET Core."""
    sdk = newest(host, "--list-sdks")
    core, web = (newest(host, "--list-runtimes", framework) for framework in (CORE, WEB))
    if sdk and core and web and core.name.split(".")[0] == web.name.split(".")[0]:
        return Dotnet(host, sdk / "Roslyn" / "bincore" / "csc.dll", core, web)
    return None


def find_dotnet():
    host = shutil.which("dotnet")
    dotnet = host and inspect(host)
    if dotnet:
        return dotnet
    if host:
        print(f"{host} has no SDK {OLDEST_VERSION} or later with ASP.NET Core, so conda-forge's is used.")
    subprocess.run([sys.executable, ROOT / "scripts" / "install_deps.py", "sdk"], check=True)
    host = str(dotnet_root("10.0") / "dotnet")
    return inspect(host) or sys.exit(f"{host} does not run here. To see why: {host} --info")


def build_shop(dotnet, folder):
    dlls = [dll for framework in (dotnet.core, dotnet.web) for dll in framework.glob("*.dll")]
    options = ["-nologo", "-nostdlib", "-optimize+", "-debug:portable", f"-out:{folder / 'Shop.dll'}"]
    options += [f"-reference:{dll}" for dll in dlls]
    subprocess.run([dotnet.host, dotnet.compiler, *options, ROOT / "demo" / "Shop.cs"], env=environment(), check=True)
    config = {"runtimeOptions": {"framework": {"name": WEB, "version": dotnet.web.name}}}
    (folder / "Shop.runtimeconfig.json").write_text(json.dumps(config))
    return folder / "Shop.dll"


def show(question, command, *arguments):
    print(f"\n{question}\n$ {shlex.join([command, *arguments])}")
    subprocess.run([installed(command), *arguments], check=True)


def main():
    if os.geteuid() != 0:
        sys.exit("Tracing needs root. Run: sudo make demo")
    dotnet = find_dotnet()
    print(f"Building demo/Shop.cs with {dotnet.host}")
    with tempfile.TemporaryDirectory() as folder:
        command = [dotnet.host, build_shop(dotnet, Path(folder)), "tour"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=environment(), stdin=pipe, stdout=pipe) as shop:
            if not shop.stdout.readline():
                sys.exit("The shop did not start; see above.")
            pid = str(shop.pid)
            print(f"The shop is serving on .NET {dotnet.core.name} as PID {pid}, with nothing set up for tracing.")
            time.sleep(WARM_UP_SECONDS)
            show("What is wrong with it?", "dotnet-triage", pid, SECONDS)
            print("\nNow other customers come to order and to pay.")
            os.write(shop.stdin.fileno(), b"\n")
            time.sleep(WARM_UP_SECONDS)
            show("Where does its time go?", "dotnet-profile", "--format", "table", pid, SECONDS)
            show("Who calls Catalog::Find?", "dotnet-trace-probe", "-D", SECONDS, pid, "Catalog::Find")
            options = "--latency", "--top", "1", "-D", SECONDS
            show("Why is a payment sometimes slow?", "dotnet-trace-probe", *options, pid, "Till::Pay")
    print(f"\nNow try a process of your own: sudo {ROOT / 'tools' / 'dotnet-triage'} PID")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    try:
        main()
    except subprocess.CalledProcessError as failure:  # it has said why
        sys.exit(failure.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
