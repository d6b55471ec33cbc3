"""What it costs to name a few addresses, and to find a method, beside listing every body of PowerShell's assemblies."""

import contextlib
import os
import tempfile
import time

from tabulate import tabulate

from dotnet_bpf.process.live import Process
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.pattern.matching import MethodPattern, NoSuchMethod, find_methods
from dotnet_bpf.symbols.space import LiveSpace
from harness import dotnet
from harness.programs import Target

ADDRESSES = 200
PATTERNS = ("Int32.Parse", "int32.parse", "*::MoveNext", "PowerShel.Invok")


def name_addresses(assemblies):
    code = assemblies.named("System.Private.CoreLib").code
    for address in range(code.start, code.end, (code.end - code.start) // ADDRESSES):
        assemblies.body_at(address)


def find(assemblies, text):
    with contextlib.suppress(NoSuchMethod):
        find_methods([MethodPattern(text)], assemblies, [])


def list_all(assemblies):
    for assembly in assemblies.all():
        list(assembly.bodies())


def cpu_seconds(space, work, *arguments):
    """With an empty cache, and then with a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for _ in range(2):
            begun = time.process_time()
            work(Assemblies(space), *arguments)
            yield time.process_time() - begun


def main():
    with Target(dotnet.powershell_command("'ready'; [Console]::ReadLine()")) as target, Process(target.pid) as process:
        space = LiveSpace(process)
        costs = {"list every body": list(cpu_seconds(space, list_all))}
        costs[f"name {ADDRESSES} addresses in CoreLib"] = list(cpu_seconds(space, name_addresses))
        costs |= {f"find {text}": list(cpu_seconds(space, find, text)) for text in PATTERNS}
        print(f"{len(Assemblies(space).all())} assemblies")
    whole = costs["list every body"][1]
    rows = [(task, cold, warm, warm / whole) for task, (cold, warm) in costs.items()]
    print(tabulate(rows, ("task", "CPU s, empty cache", "CPU s, warm", "warm / listing"), floatfmt=".3f"))


if __name__ == "__main__":
    main()
