"""Reading the speedscope files of other tools, and refusing the formats that we do not read."""

import contextlib
import copy
import io
import json
import random

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Unit
from dotnet_bpf.report.readers import Input, read_profiles
from dotnet_bpf.report.speedscope import reader, writer
from dotnet_bpf.report.style import Style
from harness.gcdumps import gcdump_of
from harness.profiles import shop, weights_of

SCHEMA = "https://www.speedscope.app/file-format-schema.json"


@pytest.fixture
def read(tmp_path):
    def read(data, *events):
        (tmp_path / "in").write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        return read_profiles(Input(str(tmp_path / "in"), events=events))[0]

    return read


def document(names, *profiles):
    """With the keys in dotnet-trace's order."""
    frames = [{"name": name} for name in names]
    return {"exporter": "TraceEvent", "$schema": SCHEMA, "shared": {"frames": frames}, "profiles": list(profiles)}


def sampled(unit, samples, weights):
    return {"type": "sampled", "name": "t", "unit": unit, "samples": samples, "weights": weights}


def evented(text, end=0):
    """`O1@2.5` opens frame 1 at 2.5 ms."""
    events = [{"type": word[0], "frame": int(word[1]), "at": float(word[3:])} for word in text.split()]
    return {"type": "evented", "name": "t", "unit": "milliseconds", "startValue": 0, "endValue": end, "events": events}


def test_threads_add_up_whatever_their_kind_and_unit_of_time(read):
    threads = sampled("seconds", [[0, 1], [0], [0, 1]], [0.25, 1, 0.25]), evented("O0@1 O1@2 C1@2.5 C0@4 O1@9", end=10)
    profile = read(document("ab", *threads))
    assert profile.recording.unit is Unit.MICROSECONDS
    assert weights_of(profile) == {"a;b": 500_500, "a": 1_002_500, "b": 1000}


@pytest.mark.parametrize("process", ["Shop (42) Args: x", 'Shop" (42) Args: x', 'dotnet" (42) Args: "/app/Shop.dll" x'])
def test_a_file_of_dotnet_trace_reads_like_its_nettrace(read, process):
    names = [f"Process64 {process}", "(Non-Activities)", "Threads", "Thread (7)"]
    names += ["Shop!Shop.App.Main(class System.String[])", "Shop!Shop.Box`1[System.__Canon]..ctor(!0)", "?!?"]
    opening = "O0@0 O1@0 O2@0 O3@0 O4@0 O5@0 O7@0 C7@30 C5@30 O6@30 O8@30"
    file = document([*names, "CPU_TIME", "UNMANAGED_CODE_TIME"], evented(opening, end=100))
    cpu, wall = read(file), read(file, "wall")
    assert (cpu.recording.event, cpu.recording.process, cpu.recording.pid) == ("cpu", "Shop", 42)
    assert weights_of(cpu) == {"Shop.App::Main;Shop.Box`1::.ctor": 30_000}
    assert weights_of(wall) == {**weights_of(cpu), "Shop.App::Main;[unknown]": 70_000}


def test_a_first_sample_that_alone_is_marked_as_running_is_no_cpu_time(read):
    names = ["Shop!Shop.App.Wait()", "CPU_TIME", "UNMANAGED_CODE_TIME"]
    waiting = evented("O0@12 O1@12 C1@15 O2@15", end=1012)
    profile = read(document(names, waiting, waiting))
    assert (profile.recording.event, weights_of(profile)) == ("wall", {"Shop.App::Wait": 2_000_000})
    for running, microseconds in (("O0@12 O2@12 C2@500 O1@500 C1@501 O2@501", 4000), ("O0@12 O1@12", 1_003_000)):
        profile = read(document(names, waiting, evented(running, end=1012)))
        assert (profile.recording.event, profile.total) == ("cpu", microseconds)


def test_times_may_be_in_quotes(read):
    thread = evented("O0@1.5", end="4")
    thread["events"][0]["at"] = "1.5"
    assert weights_of(read(document("a", thread))) == {"a": 2500}


def test_our_own_events_stay_apart(read):
    profiles = [shop(), shop(Unit.MICROSECONDS, "lock"), shop(Unit.MICROSECONDS, "gc"), shop(Unit.THROWS, "exception")]
    for written in profiles:
        profile = read(writer.write(profiles, Style()), written.recording.event)
        assert (weights_of(profile), profile.recording.unit) == (weights_of(written), written.recording.unit)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        (sampled("none", [[0]], []), "as many weights"),
        (sampled("none", [[-1]], [1]), "does not list"),
        (sampled("none", [[0]], [-1]), "negative"),
        (sampled("none", [[0]], [1e30]), "add up to more"),
        (sampled("feet", [[0]], [1]), "unknown unit"),
        (evented("O0@2 C0@1"), "out of order"),
        (evented("O0@1 O1@2 C0@3"), "innermost"),
        ({"type": "sampled", "unit": "none"}, "lacks 'samples'"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(read, profile, cause):
    with pytest.raises(FormatError, match=cause):
        read(document("ab", profile))


def test_a_small_file_of_deep_stacks_is_refused(read):
    with pytest.raises(FormatError, match="frames"):
        read(document("a", evented(" ".join(f"O0@{time}" for time in range(9000)))))


def test_any_value_in_any_place_is_refused_or_read():
    chance, totals = random.Random(1), []
    whole = document(["CPU_TIME", "A!B.C()"], sampled("seconds", [[1, 0]], [2]), evented("O0@1 O1@2 C1@3", end=4))
    odd = [
        None,
        True,
        -1,
        0,
        1.0,
        10**400,
        1e308,
        float("nan"),
        "",
        "C",
        [],
        [[]],
        {},
        {"at": 1, "frame": [], "type": "O"},
    ]
    for _ in range(3000):
        parent = damaged = copy.deepcopy(whole)
        while True:
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or chance.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = chance.choice(odd)
        with contextlib.suppress(FormatError):
            totals += [each.total for each in reader.read(io.BytesIO(json.dumps(damaged).encode()))]
    assert len(totals) > 500 and all(type(total) is int and 0 <= total < 2**63 for total in totals)


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"Shop 41 [001] 98.736893:  1001 cpu-clock:u: \n\t 643 main (/a)\n", "`perf script`.*stackcollapse-perf"),
        (b"# ====\n.NET TP Worker 41/42 98.736893: cycles:\n\t 643 main (/a)\n", "`perf script`"),
        (b"PERFILE2" + bytes(99), "perf.data.*perf script"),
        (b"Attaching 1 probe...\n@[\n    main+5\n]: 3\n", "bpftrace"),
        (b'{"nodes":[]}', "cpuprofile"),
        (b"\x7fELF" + bytes(12) + b"\4\0", "dotnet-dump"),
        (b"PK\3\4" + bytes(99), "PerfView"),
        (gcdump_of([("root", 0, [])]), "dotnet-heapshot"),
        (b"<!doctype html>", "cannot be read back"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_format_is_refused_under_its_name(read, data, advice):
    with pytest.raises(FormatError, match=advice):
        read(data)
