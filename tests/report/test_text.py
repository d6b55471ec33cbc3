import pytest

from dotnet_bpf.model import Histogram, Unit
from dotnet_bpf.model.units import amount, percent, quantity
from dotnet_bpf.report.text import log2_histogram, printable


def test_control_characters_are_spelled_out_and_letters_stay():
    assert printable("Größe計算\x1b[2J\n\x9b\u202e\udc80") == r"Größe計算\x1b[2J\n\x9b\u202e\udc80"


@pytest.mark.parametrize(
    ("part", "text"), [(0, "0.0%"), (1, "<0.1%"), (2500, "25.0%"), (9999, ">99.9%"), (10000, "100.0%")]
)
def test_a_share_never_rounds_to_all_or_nothing(part, text):
    assert percent(part, 10000) == text


def test_weights_read_in_their_unit():
    assert [amount(weight, Unit.MICROSECONDS) for weight in (0, 999, 12500)] == ["0 us", "999 us", "12.50 ms"]
    assert quantity(3 << 20, Unit.BYTES) == "3.00 MiB"
    assert [quantity(weight, Unit.THROWS) for weight in (1, 1009)] == ["1 throw", "1,009 throws"]


def test_a_histogram_looks_like_bccs_and_shows_the_gaps():
    assert log2_histogram(Histogram("Pauses", "usecs", ((2, 3, 10), (16, 31, 5)))).splitlines() == [
        "Pauses",
        "     usecs               : count     distribution",
        "         2 -> 3          : 10       |****************************************|",
        "         4 -> 7          : 0        |                                        |",
        "         8 -> 15         : 0        |                                        |",
        "        16 -> 31         : 5        |********************                    |",
    ]


def test_an_empty_histogram_is_its_heading():
    assert log2_histogram(Histogram("", "nsecs", ((0, 1, 0),))).split() == ["nsecs", ":", "count", "distribution"]
