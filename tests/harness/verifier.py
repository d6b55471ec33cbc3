"""Loads every function of every variant of every BPF program, and prints the verifier's work for each as JSON.

With --compile, they are those that the bcc at hand makes, and not those that are shipped.
"""

import contextlib
import json
import platform
import re
import sys
from pathlib import Path

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf import compiler
from dotnet_bpf.kernel.bpf.bcc_loader import load_bcc
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.kernel.bpf.sources import all_variants

BUDGET = 200_000  # instructions for one function. The kernel's limit is a million.


def verified_instructions(program, function):
    """Or why it was refused."""
    try:
        description = Path(f"/proc/self/fdinfo/{program.function(function)}").read_text()
    except Error as error:
        return str(error)
    return int(re.search(r"verified_insns:\s*(\d+)", description)[1])


def assert_within_budget(output):
    """Gives a line that says what was run."""
    system, work = json.loads(re.search(r'^\["Linux.*', output, re.MULTILINE)[0])
    assert {name.partition(":")[0] for name in work} == set(map(str, all_variants()))
    failures = {name: count for name, count in work.items() if not isinstance(count, int) or count > BUDGET}
    assert not failures, f"refused, or over {BUDGET:,} instructions: {json.dumps(failures, indent=1)}"
    return f"{system}, at most {max(work.values()):,} verified instructions"


def main():
    work, origin = {}, "shipped programs"
    if "--compile" in sys.argv:
        compiler.shipped, origin = lambda *_: None, f"bcc {load_bcc().__version__}"
    for variant in all_variants():
        with contextlib.closing(Program(variant)) as program:
            work |= {f"{variant}: {name}": verified_instructions(program, name) for name in program.function_names}
    system = f"Linux {platform.release()}, {origin}, Python {platform.python_version()}"
    print(json.dumps([system, work]))


if __name__ == "__main__":
    main()
