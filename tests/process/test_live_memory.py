"""Reading many pieces of a live process at once. The process is this one."""

import ctypes
import mmap
import os
import random

import pytest

from dotnet_bpf.process.memory import LiveMemory

PAGES = 24


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_equals_its_single_reads_whether_they_are_near_or_far(seed):
    generator, memory = random.Random(seed), LiveMemory(os.getpid())
    area = mmap.mmap(-1, PAGES * mmap.PAGESIZE)
    area[:] = content = bytearray(generator.randbytes(len(area)))
    base = ctypes.addressof(ctypes.c_char.from_buffer(area))
    for page in generator.sample(range(PAGES), 4):
        at = page * mmap.PAGESIZE
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(base + at), mmap.PAGESIZE, 0)
        content[at : at + mmap.PAGESIZE] = bytes(mmap.PAGESIZE)
    for count, size in (1, 8), (3, 16), (20, 8), (500, 64), (5000, 8), (40, 5000):
        places = [generator.randrange(len(area) - size) for _ in range(count)]
        data = memory.read_many([*(base + at for at in places), 0, -8, 1 << 64], size)
        assert data[count * size :] == bytes(3 * size)
        for index, at in enumerate(places):
            readable = len(memory.read_some(base + at, size))
            piece = data[index * size : (index + 1) * size]
            assert piece in (content[at : at + size], content[at : at + readable].ljust(size, b"\0"))
