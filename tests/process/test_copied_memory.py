from dotnet_bpf.process.copied_memory import CopiedMemory


def test_pieces_that_touch_read_as_one_and_a_gap_ends_a_read():
    memory = CopiedMemory([(104, b"efgh"), (100, b"abcde"), (101, b"b"), (108, b"i"), (110, b"k")])
    assert memory.read_some(102, 100) == b"cdefghi"
    assert [memory.read_some(address, 2) for address in (99, 109, 110, 200)] == [b"", b"", b"k", b""]
