"""Rules that are derived from code, beside those that the compiler wrote for the same code."""

import ctypes
import random
import subprocess

import pytest

from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.arch import derived_rules
from dotnet_bpf.arch.x86_64.instructions import decode_all, is_padding
from dotnet_bpf.formats.elf.eh_frame import derived
from dotnet_bpf.formats.elf.eh_frame.records import FunctionIndex
from dotnet_bpf.formats.elf.file import Elf
from harness import elves, musl
from harness.elves import rows_of, rule_at


@pytest.fixture
def libc():
    if not musl.LIBC.exists():
        pytest.skip("musl is not installed")
    return musl.LIBC.read_bytes()


def without_eh_frame(path, folder):
    subprocess.run(["objcopy", "-R", ".eh_frame", "-R", ".eh_frame_hdr", path, folder / "bare"], check=True)
    return (folder / "bare").read_bytes()


def instructions_of(elf):
    text = elf.section(".text")
    return [at for at, each in decode_all(elf.content(text), text.address).items() if not is_padding(each)]


def means_the_same(ours, theirs):
    """After `pop rbp` a compiler may leave its place as it was, since the value is still there."""
    return ours == theirs or (ours >> 4 & 255 == 0 and ours == theirs & ~0xFF0 and theirs >> 4 & 255 > theirs >> 12)


@pytest.mark.parametrize("name", ["libz.so.1", "libm.so.6"])
def test_rules_and_starts_are_the_compilers(name, tmp_path):
    ctypes.CDLL(name)
    path = elves.own_library(name)
    elf, bare = Elf(path.read_bytes()), without_eh_frame(path, tmp_path)
    assert not derived.undescribed_code(elf)
    index, theirs, ours = FunctionIndex(elf), rows_of(path.read_bytes()), rows_of(bare)
    described = [at for at in instructions_of(elf) if rule_at(theirs, at)]
    wrong = [at for at in described if not means_the_same(rule_at(ours, at), rule_at(theirs, at))]
    starts = derived.derive(Elf(bare), derived.undescribed_code(Elf(bare))).starts
    true_starts = {index.start_of(at) for at in described}
    assert len(described) > 10_000 and len(wrong) < 0.001 * len(described)
    assert len(true_starts & set(starts)) > 0.99 * len(true_starts) > 0.9 * len(starts)


def test_musl_has_a_rule_nearly_everywhere_and_one_thread_start_and_signal_return(libc):
    rows = rows_of(libc)
    rules = [rule_at(rows, at) for at in instructions_of(Elf(libc))]
    kinds = [rule & 15 for _, rule in rows]
    assert rules.count(RuleKind.UNKNOWN) < 0.001 * len(rules)
    assert (kinds.count(RuleKind.END), kinds.count(RuleKind.SIGNAL)) == (2, 1)  # __clone, and the loader's _start


def test_a_programs_start_ends_the_stack_though_it_has_no_record(libc):
    host = (musl.ROOT / "dotnet/singlefilehost").read_bytes()
    assert FunctionIndex(Elf(host)).start_of(Elf(host).entry) is None
    assert rule_at(rows_of(host), Elf(host).entry + 12) == RuleKind.END


def test_what_follows_a_call_that_never_returns_keeps_its_own_rule():
    # 0: test edi,edi; je 10; push rax; call 11; 10: ret; 11: hlt
    found = derived_rules.derive(bytes.fromhex("85ff 7406 50 e801000000 c3 f4"), 0, [0], [])
    assert found == ([0, 11], [(0, RuleKind.SP | 1 << 12), (5, RuleKind.SP | 2 << 12), (10, RuleKind.SP | 1 << 12)])


@pytest.mark.parametrize("seed", range(20))
def test_damaged_code_gives_rules_in_order(libc, seed):
    chance, elf = random.Random(seed), Elf(libc)
    start = chance.randrange(elf.section(".text").size - 4096)
    code = elves.damaged(elf.content(elf.section(".text"))[start : start + 4096], chance)
    addresses, rules = zip(*derived_rules.derive(code, 4096, [], []).rules, strict=True)
    assert list(addresses) == sorted(set(addresses)) and all(0 <= rule < 1 << 32 for rule in rules)
