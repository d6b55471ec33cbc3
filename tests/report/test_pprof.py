import gzip
import random
import re

import pytest

from dotnet_bpf.analysis.filters import Filters
from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Diagnostic, Frame, FrameKind, Profile, Recording, Unit, WarningCode
from dotnet_bpf.report.pprof import parser
from dotnet_bpf.report.pprof import writer as pprof
from dotnet_bpf.report.pprof.schema import profile_class
from dotnet_bpf.report.readers import Input, read_profiles
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.writers import WRITERS
from harness import viewers
from harness.profiles import shop, weights_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.pb.gz"


def seen_by_pprof(path, *options):
    return {";".join(stack): weight for stack, weight in viewers.pprof_stacks(path, *options).items()}


def read(path):
    return read_profiles(Input(str(path)))[0]


@pytest.mark.parametrize("unit", Unit)
def test_pprof_sees_our_stacks_and_we_read_back_all(path, unit):
    profile = shop(unit, "cpu-clock" if unit is Unit.SAMPLES else "some event")
    profile.recording.estimated = True
    profile.recording.diagnostics += [Diagnostic(WarningCode.RECORDED, text) for text in ("one: two", "three")]
    path.write_bytes(pprof.write(profile, Style()))
    assert seen_by_pprof(path) == weights_of(profile)
    assert read(path) == profile


def test_inlined_frames_share_a_location_and_keep_their_module(path):
    main = Frame("Shop.App::Main", FrameKind.JIT, "Shop")
    parse = Frame("System.Version::Parse<T>(string)", FrameKind.JIT, "System.Private.CoreLib", inlined=True)
    add = Frame("Shop.Cart::Add", FrameKind.JIT, "Shop", "Cart.cs", 12, inlined=True)
    stacks = {(Frame("[GC]", FrameKind.ACTIVITY), parse, add, main): 5, (parse._replace(inlined=False), main): 3}
    profile = Profile(Recording("cpu-clock", Unit.SAMPLES), stacks)
    path.write_bytes(pprof.write(profile, Style()))
    assert read(path).stacks == stacks
    assert seen_by_pprof(path) == weights_of(profile)
    assert re.findall(r"(\S+) \(inline\)", viewers.pprof("-traces", path)) == [parse.name, add.name]


def test_pprof_sees_cpu_time_lines_and_what_was_lost(path):
    path.write_bytes(pprof.write(shop(), Style()))
    top = viewers.pprof("-top", "-lines", "-sample_index=cpu", path)
    assert re.search(r"4\.01s .*Shop\.Cart::Add C:\\src\\Cart\.cs:12", top)
    assert "File: Shop\n" in top and "of 10s total" in top
    assert "lost events: 3" in viewers.pprof("-comments", path)


@pytest.mark.parametrize(
    "rules",
    [{"focus": "Pay"}, {"ignore": "Concat|libc"}, {"hide": "Shop|lost"}, {"focus": "Cart.cs", "hide": "Add"}],
)
def test_filters_agree_with_pprof(path, rules):
    path.write_bytes(pprof.write(shop(), Style()))
    ours = Filters(**{name: re.compile(rule) for name, rule in rules.items()}).apply(shop())
    assert weights_of(ours) == seen_by_pprof(path, *(f"-{name}={rule}" for name, rule in rules.items()))
    assert "of 1,000 samples. Stacks lost before filtering: 7 samples (0.7%)." in ours.recording.warnings[-1]


def test_we_read_what_pprof_writes(path, tmp_path):
    path.write_bytes(pprof.write(shop(), Style()))
    viewers.pprof("-proto", "-output", tmp_path / "twice", path, path)
    twice = read(tmp_path / "twice")
    assert weights_of(twice) == {stack: 2 * weight for stack, weight in weights_of(shop()).items()}
    assert twice.complete is None


def foreign(value):
    message = profile_class()(string_table=[b"", b"delay", b"nanoseconds", b"inner", b"outer"])
    message.sample_type.add(type=1, unit=2)
    message.function.add(id=8, name=3)
    message.function.add(id=9, name=4)
    message.location.add(id=5, line=[{"function_id": 8}, {"function_id": 9}])
    message.location.add(id=6, address=0x1234)
    message.sample.add(location_id=[5, 6], value=[value])
    return message.SerializeToString()


def test_another_tools_units_inlining_and_addresses(path):
    path.write_bytes(foreign(7_000_000))
    profile = read(path)
    assert (profile.recording.event, profile.recording.unit) == ("delay", Unit.MICROSECONDS)
    assert weights_of(profile) == {"0x1234;outer;inner": 7000}


def test_refusals(path, monkeypatch):
    for data, cause in (
        (foreign(-1), "negative"),
        (pprof.write(shop(), Style())[:-9], "cut short"),
        (b"\0\1", "neither"),
    ):
        path.write_bytes(data)
        with pytest.raises(FormatError, match=cause):
            read(path)
    path.write_bytes(foreign(1))
    for limit, cause in (("MAX_FRAMES", "1 frames"), ("MAX_ROWS", "1 samples"), ("MAX_BYTES", "MiB")):
        with monkeypatch.context() as patch, pytest.raises(FormatError, match=cause):
            patch.setattr(parser, limit, 1)
            read(path)


def test_damage_is_refused_or_can_be_written(path):
    chance, refused = random.Random(1), 0
    whole = gzip.decompress(pprof.write(shop(), Style()))
    writers = [writer.write for writer in WRITERS.values() if writer.write]
    for _ in range(400):
        data = bytearray(whole)
        data[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(data)
        try:
            assert b"".join(chance.choice(writers)([read(path)], Style()))
        except FormatError:
            refused += 1
    assert 0 < refused < 400
