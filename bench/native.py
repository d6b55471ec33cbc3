"""Native code: CPU time for unwind rows, kernel names and a large trace, each against a plainer way to do it."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

from elftools.elf.elffile import ELFFile

from dotnet_bpf.cli import symbolize
from dotnet_bpf.formats.elf.eh_frame.rows import unwind_rows
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.kernel.symbols import KernelSymbols
from harness import dotnet, elves, traces

EVENTS, FRAMES = 200_000, 40_000


def cpu_time(work):
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        work()
    return time.process_time() - start


def compare(title, ours, peer_name, peer):
    our_time, peer_time = cpu_time(ours), cpu_time(peer)
    print(f"{title:<48}{our_time:6.2f} s   {our_time / peer_time:5.2f}x {peer_name} ({peer_time:.2f} s)")


def parse_with_pyelftools(data):
    """It stops short of the rows, since pyelftools cannot run all of libcoreclr's instructions."""
    return len(ELFFile(io.BytesIO(data)).get_dwarf_info(follow_links=False).EH_CFI_entries())


def all_of_kallsyms():
    with open("/proc/kallsyms") as file:
        return sorted((int(address, 16), name) for address, _, name, *_ in map(str.split, file))


def name_in_kernel(addresses):
    names = KernelSymbols()
    assert all(map(names.name, addresses))


def main():
    framework = dotnet.framework_folder("10.0")
    paths = framework / "libcoreclr.so", framework / "libclrjit.so", elves.own_library("libc.so")
    files = [path.read_bytes() for path in paths]
    compare(
        "unwind rows of libcoreclr, libclrjit and libc",
        lambda: [unwind_rows(Elf(data)) for data in files],
        "parsing with pyelftools",
        lambda: [parse_with_pyelftools(data) for data in files],
    )
    calls = [address for address, name in all_of_kallsyms() if name.startswith(("__x64_sys_", "schedule"))]
    compare(f"{len(calls)} kernel names", lambda: name_in_kernel(calls), "parsing all of kallsyms", all_of_kallsyms)
    with tempfile.TemporaryDirectory() as folder:
        program = traces.Run(Path(folder))
        program.addresses *= FRAMES // len(program.addresses)
        events = [{"ph": "X", "pid": 7, "tid": i % 9, "ts": i * 1.5, "name": f"step {i}"} for i in range(EVENTS)]
        path = traces.write(Path(folder, "trace.json"), events + program.events())
        compare(
            f"dotnet-symbolize, {EVENTS:,} events, {FRAMES:,} frames",
            lambda: symbolize.main(["--no-backup", str(path)]),
            "a JSON load and dump",
            lambda: json.dumps(json.loads(path.read_bytes())),
        )


if __name__ == "__main__":
    main()
