"""How many managed frames are named, and how many stacks are whole, beside perf on the same process."""

import re
import subprocess
import tempfile
import time
from pathlib import Path

from _peers import WARM_UP_SECONDS

from harness.programs import run
from harness.workloads import powershell, web_service

SECONDS, HERTZ = 10, 199
PERF_FRAME = re.compile(r"\s*(\w+) (.*) \((.*)\)$")


def is_managed(module):
    return module.endswith(".dll") or "doublemapper" in module or "/perf-" in module


def ours(pid):
    result = run("dotnet-profile", "-F", HERTZ, "-U", "-a", pid, SECONDS)
    named = unnamed = 0
    for stack, weight in result.folded.items():
        named += weight * sum(frame.endswith(("_[j]", "_[r]")) for frame in stack)
        unnamed += weight * sum(frame.endswith("_[s]") or "[unknown]" in frame or ".dll+" in frame for frame in stack)
    return named / (named + unnamed), float(re.search(r"([\d.]+)% of stacks reach", result.stderr)[1]) / 100


def perf(pid):
    """perf follows frame pointers, which end in libc. So a stack counts as whole if it gets as far as libc's call
    of `main` or of a thread's function, even if it has skipped callers on the way."""
    with tempfile.TemporaryDirectory() as folder:
        data = ["-o", f"{folder}/perf.data"]
        record = ["perf", "record", "-qNg", "-e", "cpu-clock", "-F", str(HERTZ), "-p", str(pid), *data]
        subprocess.run([*record, "sleep", str(SECONDS)], check=True)
        script = ["perf", "script", "-i", data[1], "-F", "ip,sym,dso", "--no-inline"]
        text = subprocess.run(script, capture_output=True, text=True, errors="replace", check=True).stdout
    stacks = [[PERF_FRAME.match(line).groups() for line in block.splitlines() if line] for block in text.split("\n\n")]
    stacks = [[frame for frame in stack if not frame[0].startswith("ffff")] for stack in stacks if stack]
    managed = [symbol != "[unknown]" for stack in stacks for _, symbol, module in stack if is_managed(module)]
    whole = sum(reaches_libcs_call([Path(module).name for _, _, module in stack]) for stack in stacks)
    return sum(managed) / len(managed), whole / len(stacks)


def reaches_libcs_call(modules):
    known = [module for module in modules if module != "[unknown]"]
    return len(known) > 2 and known[-1] == "libc.so.6" and known[-2] in ("libcoreclr.so", "dotnet", "pwsh")


def main():
    print(f"{'':<30}{'managed frames named':>22}{'whole stacks':>14}")
    for name, start in (("PowerShell", powershell), ("web service", web_service)):
        with start() as target:
            time.sleep(WARM_UP_SECONDS)
            for tool, measure in (("dotnet-profile", ours), ("perf", perf)):
                named, whole = measure(target.pid)
                print(f"{name:<14}{tool:<16}{named:22.2%}{whole:14.2%}")


if __name__ == "__main__":
    main()
