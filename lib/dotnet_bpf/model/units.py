"""How a weight reads, and what other tools call its unit."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.model import Unit


class Measure(NamedTuple):
    pprof: str
    speedscope: str
    steps: tuple[tuple[int, str], ...] = ()  # multiples, smallest first; none for a plain count


_COUNT = Measure("count", "none")
_MEASURES = {
    Unit.MICROSECONDS: Measure("microseconds", "microseconds", ((1, "us"), (10**3, "ms"), (10**6, "s"))),
    Unit.BYTES: Measure("bytes", "bytes", ((1, "B"), (2**10, "KiB"), (2**20, "MiB"), (2**30, "GiB"), (2**40, "TiB"))),
}


# The units of other tools' files: each one's name, our unit for it, and how many of ours make how many of it.
UNIT_RATIOS = {
    **{unit.value: (unit, 1, 1) for unit in Unit},
    "nanoseconds": (Unit.MICROSECONDS, 1, 1000),
    "milliseconds": (Unit.MICROSECONDS, 1000, 1),
    "seconds": (Unit.MICROSECONDS, 10**6, 1),
}


def measure(unit: Unit) -> Measure:
    return _MEASURES.get(unit, _COUNT)


def amount(weight: int, unit: Unit) -> str:
    """A weight for a column: `1,009` or `12.50 ms`."""
    steps = measure(unit).steps
    if not steps:
        return f"{weight:,}"
    size, name = max((step for step in steps if step[0] <= abs(weight)), default=steps[0])
    return f"{weight} {name}" if size == 1 else f"{weight / size:,.2f} {name}"


def quantity(weight: int, unit: Unit) -> str:
    """A weight for a sentence: `1,009 samples` or `12.50 ms`."""
    if measure(unit).steps:
        return amount(weight, unit)
    return f"{weight:,} {unit.value.removesuffix('s') if weight == 1 else unit.value}"


def counted(number: int, noun: str) -> str:
    """Such as "1 request" or "1,200 requests"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def byte_amount(count: float) -> str:
    return amount(round(count), Unit.BYTES)


def span(seconds: float) -> str:
    """A rough length of time, such as "0.4 s", "12 s" or "3 h"."""
    for size, name in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {name}"
    return f"{seconds:.0f} s" if seconds >= 2 else f"{seconds:.1f} s"


def percent(part: int, whole: int) -> str:
    """A share that reads as 0% or 100% only if it is exactly that."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.05:
        return "<0.1%"
    return ">99.9%" if 99.95 <= share < 100 else f"{share:.1f}%"
