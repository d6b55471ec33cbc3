import random

from dotnet_bpf.unwind.maps import prefixes


def test_prefixes_cover_a_range_exactly():
    rng = random.Random(1)
    for _ in range(500):
        start = rng.randrange(1 << rng.randrange(1, 47))
        end = start + rng.randrange(1, 1 << rng.randrange(1, 33))
        position = start
        for bits, pid, address in prefixes(7, start, end):
            size = 1 << 96 - bits
            assert (pid, int.from_bytes(address.to_bytes(8, "little"), "big"), position % size) == (7, position, 0)
            position += size
        assert position == end
