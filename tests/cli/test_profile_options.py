import pytest

from dotnet_bpf.cli.profile.command import build_parser
from dotnet_bpf.cli.profile.options import read_events, read_scope
from dotnet_bpf.collect.events import SampledEvent
from harness.programs import run


def parse(line):
    return build_parser().parse_intermixed_args(line.split())


@pytest.mark.parametrize(
    ("line", "pid", "duration"),
    [
        ("181", ["181"], None),
        ("181 -F 49 2.5", ["181"], 2.5),
        ("-p 181 30", ["181"], 30),
        ("-p 181,Shop -p 7 30", ["181", "Shop", "7"], 30),
        ("181,7 30", ["181", "7"], 30),
        ("-D 30 Shop", ["Shop"], 30),
        ("--all 30", [], 30),
    ],
)
def test_the_process_and_the_duration(line, pid, duration):
    assert read_scope(parse(line), None) == (pid, None, duration)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", ("cpu-clock", 99, 0)),
        ("-e instr/500", ("instructions", 500, 0)),
        ("-e cachemiss -c 1000", ("cache-misses", 99, 1000)),
        ("-e cacherefs -F 7", ("cache-references", 7, 0)),
        ("-e branchmiss", ("branch-misses", 99, 0)),
    ],
)
def test_the_event_and_its_rate(line, expected):
    assert read_events(parse(line)) == [SampledEvent(*expected)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "give a PID"),
        ("--", "no command follows"),
        ("--all -p 1", "only one of"),
        ("-p 1 2 3", "only one of"),
        ("-p 1,", "a PID is missing"),
        ("--check -p 1,2", "takes one process"),
        ("--by colour 1", "none of process, thread"),
        ("1 soon", "DURATION"),
        ("-D 1 1 2", "given twice"),
        ("-D nan 1", "above zero"),
        ("-F 0 1", "at least 1"),
        ("-F 9 -c 9 1", "not allowed with"),
        ("-U -K 1", "not allowed with"),
        ("-e cycle 1", "no event 'cycle'"),
        ("-e cycles/x 1", "the frequency in"),
        ("-e cycles/9 -F 9 1", "has its rate"),
        ("-e alloc -F 9 1", "does not apply"),
        ("-e gc,gc 1", "twice"),
        ("-e alloc,gc -F 9 1", "does not apply"),
        ("-e malloc --unfreed --timeline 1", "cannot go with --timeline"),
        ("--time 1-2 1", "--time goes"),
        ("--time 2-1 --from x", "in that order"),
        ("--unfreed 1", "does not apply"),
        ("--freq 9 1", "unrecognized"),
        ("--from x.folded -p 1", "take no process"),
    ],
)
def test_usage_errors(line, cause):
    assert cause in run("dotnet-profile", *line.split(), status=2).stderr.splitlines()[-1]
