import random

from dotnet_bpf.symbols.native.kallsyms import KernelSymbols

TEXT, MODULES = 0xFFFFFFFF81000000, 0xFFFFFFFFC0000000
COUNT = 1009


def kernel(tmp_path, hidden=False, modules=True):
    rows = [(0, "A fixed_percpu_data"), *((TEXT + 32 * i, f"{'tT'[i % 2]} f{i}") for i in range(COUNT))]
    rows += [(TEXT + 32 * COUNT, "T _etext"), (TEXT + 0x100000, "D jiffies"), (TEXT + 0x200000, "B _end")]
    if modules:
        rows += [(MODULES + 64 * i, f"t m{i}\t[ext4]") for i in random.Random(1).sample(range(COUNT), COUNT)]
    path = tmp_path / "kallsyms"
    path.write_text("".join(f"{0 if hidden else address:016x} {rest}\n" for address, rest in rows))
    return KernelSymbols(str(path))


def test_every_function_is_found_in_any_order(tmp_path):
    names = kernel(tmp_path)
    for i in [*range(COUNT), *random.Random(2).sample(range(COUNT), COUNT)]:
        assert names.name(TEXT + 32 * i) == names.name(TEXT + 32 * i + 31) == f"f{i}"
    for i in range(COUNT):
        assert (names.name(MODULES + 64 * i + 5), names.name(TEXT + 32 * i)) == (f"m{i}", f"f{i}")


def test_modules_may_lie_below_the_kernel_as_on_arm64(tmp_path):
    rows = [f"{TEXT + 32 * i:016x} T f{i}\n" for i in range(COUNT)] + [f"{TEXT - 4096:016x} t m\t[ext4]\n"]
    (tmp_path / "kallsyms").write_text("".join(rows))
    names = KernelSymbols(str(tmp_path / "kallsyms"))
    assert [names.name(TEXT + offset) for offset in (40, -4090, 70)] == ["f1", "m", "f2"]


def test_addresses_outside_code_have_no_name(tmp_path):
    for names in (kernel(tmp_path), kernel(tmp_path, modules=False)):
        for address in (5, TEXT - 1, TEXT + 32 * COUNT, TEXT + 0x100008, MODULES - 1, MODULES + 0x1000000):
            assert names.name(address) is None


def test_hidden_addresses_and_a_missing_file_give_no_names(tmp_path):
    assert kernel(tmp_path, hidden=True).name(TEXT) is None
    assert KernelSymbols(str(tmp_path / "missing")).name(TEXT) is None
