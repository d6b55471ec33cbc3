import contextlib
import random

import pytest

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.readytorun.inlining import IMPORTED, Encoding, InlineTable, MethodRef


def table_of(*numbers):
    """A hash table with one bucket and one entry. Each number must be under 128."""
    return bytes([0, 2, 4, 0, 1 << 1, *(number << 1 for number in (len(numbers), *numbers))])


@pytest.mark.parametrize(
    ("encoding", "numbers", "inlinee", "roots"),
    [
        (Encoding.BEFORE_NET7, (7 << 1, 3 << 1, 2 << 1 | 1, 4), (7, 0), [(3, 0), (5, 4)]),
        (Encoding.BEFORE_NET7, (7 << 1 | 1, 2, 3 << 1), (7, 2), [(3, 0)]),
        (Encoding.ONE_MODULE, (7 << 2, 3, 2), (7, 0), [(3, 0), (5, 0)]),
        (Encoding.ONE_MODULE, (7 << 2 | 3, 1, 9, 3), (7, IMPORTED), [(9, IMPORTED), (3, 0)]),
        (Encoding.MANY_MODULES, (7 << 2, 2, 3 << 1, 2 << 1 | 1, 4), (7, 2), [(3, 0), (5, 4)]),
    ],
)
def test_each_encoding_gives_the_inlinee_and_its_roots(encoding, numbers, inlinee, roots):
    table = InlineTable(table_of(*numbers), encoding)
    assert list(table.inlinees()) == [inlinee]
    assert table.roots(MethodRef(*inlinee)) == roots
    assert table.inlinees_of(MethodRef(*roots[-1])) == [inlinee]
    assert table.roots(MethodRef(99)) == []


def test_damaged_tables_raise_only_format_errors():
    generator = random.Random(14)
    found = 0
    for _ in range(3000):
        data = bytearray(table_of(*(generator.randrange(128) for _ in range(generator.randint(1, 8)))))
        data[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(FormatError):
            table = InlineTable(bytes(data[: generator.randint(1, 30)]), generator.choice(list(Encoding)))
            found += sum(len(table.roots(inlinee)) for inlinee in table.inlinees())
    assert found
