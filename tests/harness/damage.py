"""Seeded damage for the readers' property tests."""

import random


def damaged_copies(data, count, spans=(), seed=1):
    """Copies that are cut short, or have a few bytes changed within the spans (anywhere, if there is none)."""
    choose = random.Random(seed)
    for _ in range(count):
        copy = bytearray(data)
        span = choose.choice(spans or [range(len(data))])
        if choose.random() < 0.1:
            del copy[choose.choice(span) :]
        else:
            for _ in range(choose.choice((1, 2, 8, 40))):
                copy[choose.choice(span)] = choose.choice((0, 0x7F, 0xFF, choose.randrange(256)))
        yield bytes(copy)
