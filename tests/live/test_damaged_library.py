"""A corrupt or hostile .eh_frame costs only that library's unwinding."""

import random

import pytest

from dotnet_bpf.formats.elf.file import Elf
from harness import dotnet
from harness.programs import Tool, start_target


def noise(data, section):
    return random.Random(1).randbytes(section.size)


def wild_rules(data, section):
    """Well formed, but each frame is said to be 1,016 bytes deep."""
    return data[section.offset : section.offset + section.size].replace(b"\x0c\x07\x08", b"\x13\x81\x7f")


@pytest.mark.parametrize("damage", [noise, wild_rules])
def test_other_stacks_stay_whole(tmp_path, damage):
    data = bytearray(dotnet.compile_c("frameless.c", "-shared", "-fPIC", "-O2", "-fomit-frame-pointer").read_bytes())
    section = Elf(bytes(data)).section(".eh_frame")
    data[section.offset : section.offset + section.size] = damage(data, section)
    (tmp_path / "libframeless.so").write_bytes(data)
    with start_target("Shapes.cs", LD_LIBRARY_PATH=str(tmp_path)) as target:
        target.ask("library 1")
        with Tool("dotnet-profile", "-F", 1999, target.pid) as tool:
            target.ask("library 300")
            target.ask("qsort 300")
    result = tool.result
    assert result.weight("inner") > 0
    assert ("stacks through" in result.stderr) == (damage is noise)
    callbacks = {stack: weight for stack, weight in result.folded.items() if "Demo.Shapes::Compare" in stack}
    whole = sum(weight for stack, weight in callbacks.items() if {"Demo.Shapes::Main", "Demo.Shapes::Sort"} < {*stack})
    assert whole > 0.95 * sum(callbacks.values()) > 0
