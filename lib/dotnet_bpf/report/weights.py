"""Other tools' weights, which may have fractions and other units, as ours."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import TypeVar

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model.units import UNIT_RATIOS

Key = TypeVar("Key")

MAX_TOTAL = (1 << 63) - 1  # pprof's largest number
UNITS = {name: (unit, Fraction(*ratio)) for name, (unit, *ratio) in UNIT_RATIOS.items()}


def rounded(weights: Mapping[Key, float], scale: Fraction = Fraction(1)) -> dict[Key, int]:
    """Whole weights. The running sum is rounded, so many small weights keep their total, and each is off by under 1."""
    times, divisor = scale.as_integer_ratio()
    if not sum(weights.values()) * times <= MAX_TOTAL * divisor:  # nor is it infinite or NaN
        raise FormatError(f"its weights add up to more than {MAX_TOTAL:,}. Use a larger unit.")
    whole = {}
    carried: float = divisor / 2
    for key, weight in weights.items():
        units, rest = divmod(weight * times, divisor)  # apart, since a large integer would lose digits as a float
        more, carried = divmod(carried + rest, divisor)
        if share := int(units) + int(more):
            whole[key] = share
    return whole
