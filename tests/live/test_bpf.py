"""The loader and the maps, against the real kernel."""

import collections
import contextlib
import logging
import os
import shutil
from pathlib import Path

import pytest

from dotnet_bpf.abi.layout import U32
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf import btf, compiler, sources
from dotnet_bpf.kernel.bpf.bcc_loader import load_bcc
from dotnet_bpf.kernel.bpf.maps import MapError, MapFull, MapSpec, MapType
from dotnet_bpf.kernel.bpf.program import MapSet, Program, load_function
from dotnet_bpf.kernel.bpf.sources import Variant, source_folder
from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION, AttachType, ProgramType
from dotnet_bpf.kernel.symbols import KernelSymbols


@pytest.fixture
def two_entries():
    with contextlib.closing(MapSet({"pairs": MapSpec(MapType.HASH, 4, 4, 2)})) as maps:
        yield maps.map("pairs", U32, U32)


def test_a_missing_key_and_a_full_map_are_told_from_other_failures(two_entries):
    two_entries[1], two_entries[2] = 10, 20
    assert (two_entries.get(3), sorted(two_entries.items())) == (None, [(1, 10), (2, 20)])
    with pytest.raises(MapFull):
        two_entries[3] = 30
    two_entries.delete_all([3, 1])
    assert two_entries.items() == [(2, 20)]


@pytest.mark.parametrize("use", [lambda it: it.get(1), lambda it: it.delete(1), lambda it: it.items()])
def test_a_failed_read_is_never_taken_for_an_empty_map(two_entries, use):
    with open(os.devnull) as other:
        os.dup2(other.fileno(), two_entries.descriptor)
    with pytest.raises(MapError, match="pairs"):
        use(two_entries)


def test_a_refused_function_is_one_line_and_its_log_is_for_verbose(caplog):
    exit_with_no_result = INSTRUCTION.pack(0x95, 0, 0, 0)
    with caplog.at_level(logging.INFO), pytest.raises(Error, match=r"^[^\n]*bad of x.c: R0 !read_ok. -v shows[^\n]*$"):
        load_function("bad", exit_with_no_result, ProgramType.PERF_EVENT, "x.c")
    assert "0: (95) exit" in caplog.text


def test_a_kernel_function_has_the_id_that_libbpf_finds():
    theirs = load_bcc().lib.libbpf_find_vmlinux_btf_id(b"task", AttachType.ITERATOR)
    assert btf.kernel_function_id("bpf_iter_task") == theirs
    with pytest.raises(Error, match="does not describe"):
        btf.kernel_function_id("no_such_function")


def test_a_kernel_member_is_found_inside_an_unnamed_structure_and_a_missing_one_is_left_out():
    found = btf.kernel_members("list_head.prev", "task_struct.comm", "mm_struct.pgd", "task_struct.nothing")
    assert found.pop("list_head.prev") == (8, 8, "")
    assert {name: member[1:] for name, member in found.items()} == {
        "task_struct.comm": (16, "char"),
        "mm_struct.pgd": (8, ""),
    }


def test_the_digest_has_the_flags_and_the_stand_in_headers(monkeypatch, tmp_path):
    shutil.copytree(source_folder() / "kernel_headers", tmp_path / "kernel_headers")
    keys = [compiler.source_digest("text")]
    monkeypatch.setattr(compiler, "source_folder", lambda: tmp_path)
    assert [compiler.source_digest("text")] == keys
    (tmp_path / "kernel_headers/include/linux/types.h").write_text("typedef int other;")
    keys.append(compiler.source_digest("text"))
    monkeypatch.setattr(compiler, "_CLANG_FLAGS", ("-O1",))
    assert len({*keys, compiler.source_digest("text")}) == 3


def test_a_changed_source_is_compiled_and_the_others_are_shipped(monkeypatch, tmp_path):
    folder = shutil.copytree(source_folder(), tmp_path / "bpf")
    with open(folder / "programs/hold.c", "a") as file:
        file.write("\nint added(struct pt_regs *ctx)\n{\n    return 0;\n}\n")
    for module in compiler, sources:
        monkeypatch.setattr(module, "source_folder", lambda: folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "on_sample" in compiler.compile_program(Variant("sample")).functions
    assert not list(tmp_path.glob("dotnet-bpf/*/*"))
    with contextlib.closing(Program(Variant("hold"))) as program:
        assert program.function("added") > 0
    assert len(list(tmp_path.glob("dotnet-bpf/*/*"))) == 1


def test_the_kernel_names_its_functions_as_kallsyms_does():
    names = collections.defaultdict(set)
    for address, kind, name, *module in map(str.split, Path("/proc/kallsyms").read_text().splitlines()):
        if kind in "tTwW" and not module:
            names[int(address, 16)].add(name)
    calls = [address for address, found in names.items() if any("_sys_" in name for name in found)]
    with contextlib.closing(KernelSymbols()) as symbols:
        assert len(calls) > 300 and all(symbols.name(address + 1) in names[address] for address in calls)
        assert symbols.name(0x1000) is None
