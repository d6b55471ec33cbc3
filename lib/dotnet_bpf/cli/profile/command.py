"""dotnet-profile: where does the time go?"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial

from dotnet_bpf.cli import common, console
from dotnet_bpf.cli.output import add_output_options
from dotnet_bpf.cli.profile.options import add_event_options, process_words, read_events, read_scope
from dotnet_bpf.cli.profile.saved_options import add_convert_options, wants_convert
from dotnet_bpf.errors import UsageError
from dotnet_bpf.kernel.bpf.sources import joined_text

_USAGE = """\
%(prog)s [options] PID [DURATION]
       %(prog)s [options] -- COMMAND...
       %(prog)s [options] --all [DURATION]
       %(prog)s [options] --from FILE... | --diff BEFORE AFTER
       %(prog)s --check [PID] | --list-events"""

_EXAMPLES = """\
  dotnet-profile 181                    # the hottest methods, until Ctrl-C
  dotnet-profile -F 49 -f 181 30        # folded stacks, at 49 Hz for 30 seconds
  dotnet-profile -o cpu.html Shop 30    # a flame graph of the app named Shop
  dotnet-profile -e wall 181 30         # running and blocked time
  dotnet-profile -e alloc 181 30        # managed allocations, by stack and type
  dotnet-profile -e cpu-clock,offcpu,gc --timeline -o run.html 181 60
  dotnet-profile -p 181,207 --by thread # two processes, with each thread apart
  dotnet-profile -- dotnet app.dll      # a program from start to exit
  dotnet-profile --all -i 60 -o %t.pb.gz  # every .NET process, one file a minute
  dotnet-profile --from app.nettrace -o cpu.html  # a trace of dotnet-trace
  dotnet-profile --diff old.pb.gz new.pb.gz --fail-above 10  # a gate in CI"""


def build_parser() -> argparse.ArgumentParser:
    description = "Profile a running .NET process, with method names. It needs no restart and no setting."
    parser = common.new_parser("dotnet-profile", description, _EXAMPLES, _USAGE)
    add = parser.add_argument
    add("process", nargs="?", metavar="PID", help=common.PID_HELP)
    add("seconds", nargs="?", metavar="DURATION", help="stop after this many seconds")
    text = "in place of the positional PID. Repeat it, or put commas between, for several processes"
    add("-p", "--pid", action="append", metavar="PID", help=text)
    add("--all", action="store_true", help="profile every .NET process, new ones too, each under its own root")
    add("--exit-status", action="store_true", help="with -- COMMAND, end with the command's status")
    common.add_run_options(parser)
    common.add_stack_options(parser)
    add("--lines", action="store_true", help="add files and lines, from PDBs and DWARF")
    common.add_own_code_options(parser)
    common.add_map_dir_option(parser)
    common.add_rundown_option(parser)
    common.add_debug_file_options(parser)
    add("--check", action="store_true", help="list what works on this machine, and for PID if given")
    add("--json", action="store_true", help="print the table's figures as JSON; with --diff, the changes and verdict")
    add_event_options(parser)
    add_output_options(parser)
    add_convert_options(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words, command = common.split_off_command(argv)
    return common.run_command(build_parser(), partial(_run, command=command), words, intermixed=True)


def _run(options: argparse.Namespace, command: list[str] | None) -> int:
    if options.exit_status and command is None:
        raise UsageError("--exit-status goes with -- COMMAND")
    if wants_convert(options):
        if options.process or options.pid or options.all or command is not None:
            raise UsageError("--from and --diff read files, so they take no process")
        from dotnet_bpf.cli.profile.convert import convert

        return convert(options)
    if options.check or options.list_events:
        from dotnet_bpf.cli.profile import check

        if options.list_events and not options.check:
            return check.list_events()
        first, *others = process_words(options.pid or [options.process]) if options.pid or options.process else [""]
        if others:
            raise UsageError("--check takes one process")
        return check.check(first or None)
    events = read_events(options)
    if options.ebpf:
        if not (programs := [program for event in events for program in event.programs()]):
            raise UsageError(f"-e {options.event} comes from the runtime's own events, and has no BPF program")
        console.write(joined_text(programs))
        return 0
    scope = read_scope(options, command)
    from dotnet_bpf.cli.profile.sampling import sample

    return sample(events, scope, options)
