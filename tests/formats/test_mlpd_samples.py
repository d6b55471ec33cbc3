import contextlib
import io

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.mlpd.samples import read_samples
from harness.damage import damaged_copies
from harness.mono_log import buffer, event, header, pointer, signed
from harness.nettraces import varint


def method(step, address, name):
    return event(0x43, signed(step), pointer(address), varint(16), name.encode(), b"\0")


def sample(address, *steps):
    """A buffer of its own, so that the first method's step is from the base."""
    return buffer(event(0x07, pointer(1), b"\1", pointer(address), varint(len(steps)), *map(signed, steps)))


METHODS = buffer(method(8, 0x100, "Demo.App:Leaf (int)"), method(8, 0x200, "Demo.App:Main ()"))
SAMPLES = sample(0x105, 8, 8) * 7 + sample(0x110, 8, 8) * 3 + sample(0x900) * 2 + sample(0x105, 8, *[0] * 31)
LOG = header() + SAMPLES + METHODS


def test_samples_are_named_leaf_first_and_their_gaps_are_told():
    profile = read_samples(io.BytesIO(LOG + METHODS[:-1]))
    assert {tuple(frame.name for frame in stack): weight for stack, weight in profile.stacks.items()} == {
        ("Demo.App::Leaf", "Demo.App::Main"): 7,
        ("[native]", "Demo.App::Leaf", "Demo.App::Main"): 3,
        (*["Demo.App::Leaf"] * 32, "[truncated]"): 1,
    }
    warnings = " ".join(profile.recording.warnings)
    assert "2 samples with no managed frame" in warnings
    assert "cut short" in warnings


def test_a_log_without_samples_says_how_to_get_them():
    with pytest.raises(FormatError, match="log:sample"):
        read_samples(io.BytesIO(header() + METHODS))


def test_damage_gives_a_format_error_or_a_profile():
    for data in damaged_copies(LOG, 1000):
        with contextlib.suppress(FormatError):
            assert read_samples(io.BytesIO(data)).total <= 13
