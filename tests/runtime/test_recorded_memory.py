"""The readers of CoreCLR, on pages that were recorded from each runtime."""

import contextlib
import functools
import random
import struct
from collections import defaultdict

import pytest

from dotnet_bpf.arch.aarch64 import instructions as arm64_instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.runtime.coreclr.gc import figures
from dotnet_bpf.runtime.coreclr.layouts.contracts import from_descriptor
from dotnet_bpf.runtime.coreclr.layouts.descriptor import Descriptor
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature, Layout
from dotnet_bpf.runtime.coreclr.layouts.versions import BY_MAJOR, changed, constants_for_bpf, on_cpu
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries import event_sources
from harness import dotnet, next_runtime
from harness.recorded_memory import PAGE, Pages, record, record_arm64


def static(clr, name):
    return clr.heap().static(clr.find_type("Recorded", "Demo.Recorded"), name)


def fields_by_name(clr, _):
    order = static(clr, "order")
    assert [order.number(name) for name in ("Id", "Priority", "Flags")] == [7, -3, 4_000_000_000]
    assert order.field("Customer").number("Id") == 1 << 40
    assert [order.field("Customer").field("Name").string(most) for most in (80, 3)] == ["Zoë Müller", "Zoë..."]
    assert not order.field("Referrer")
    assert order.field("Note").content() == b"\1\2\3"
    price = order.field("Total").unboxed()
    assert (price.number("Cents"), price.field("Currency").string(9)) == (995, "EUR")


def wrong_guesses(clr, _):
    order = static(clr, "order")
    for guess in lambda: order.field("Missing"), lambda: order.number("Customer"), lambda: order.string(9):
        with pytest.raises(FormatError):
            guess()
    assert clr.heap().object(order.address + 8).type.name == ""


def types(clr, _):
    order = static(clr, "order")
    assert [each.name for each in order.type.lineage][:2] == ["Demo.Order", "Demo.Entity"]
    lines = order.field("Lines").type
    assert lines.full_name == "System.Collections.Generic.Dictionary`2[System.String,Demo.Price]"
    assert [(each.name, each.is_struct) for each in lines.arguments] == [("System.String", False), ("Demo.Price", True)]
    assert {name for _, name in order.type.references()} == {"Customer", "Referrer", "Total", "Note", "Lines"}


def modules(clr, _):
    assert {"System.Private.CoreLib", "Recorded", "System.Console"} <= {each.name for each in clr.loader.modules()}
    assert clr.find_type("Recorded", "Demo.Missing") is clr.find_type("Missing", "Demo.Order") is None


def compiled_code(clr, _):
    methods = {}
    for heap in clr.code.list():
        for start, size, method_desc in clr.code.extents(clr.code.starts(heap)):
            assert clr.code.code_at(heap, start + size - 1)[:3] == (start, size, method_desc)
            method = clr.types.method(method_desc)
            methods[method.qualified_name] = method
    assert {name for name in methods if name.startswith("Demo.Recorded")} == {
        f"Demo.Recorded::{name}" for name in ("Main", "Enter", "Size")
    }
    size = methods["Demo.Recorded::Size"]
    assert (size.assembly, size.parameters, size.returns) == ("Recorded", "(!!0[],int32&)", "int32")


def threads_and_locks(clr, recording):
    threads = clr.threads.read()
    (waiter,) = (each for each in threads if each.name == "A waiter with a long name")
    (main,) = (each for each in threads if each.os_id == recording.pid)
    held = [clr.sync_blocks.is_locked(static(clr, name).address) for name in ("contended", "held", "free")]
    assert (main.managed_id, held) == (1, [True, True, False])
    if Feature.LOCKS in clr.layout.features:
        assert clr.threads.blocking(main) is None
        wait = clr.threads.blocking(waiter)
        assert clr.sync_blocks.describe(wait.sync_block) == (static(clr, "contended").address, recording.pid)


def collections(clr, _):
    assert clr.gc.token()[0] == 3


def the_figures_of_the_gc(clr, _):
    found = clr.gc_figures
    assert (found.last_blocking().number, found.last_full().number, found.hard_limit()) == (3, 3, 0)
    assert 10_000 < found.last_blocking().promoted < found.allocated_bytes() < 1_000_000
    assert 0 < found.paused_us() < 10_000_000


def the_state_of_event_sources(clr, _):
    assert (event_sources.are_supported(clr), event_sources.held_locks(clr)) == (True, set())


def the_descriptor_agrees_with_the_table(clr, recording):
    assert clr.layout == on_cpu(BY_MAJOR[recording.major], recording.cpu)


READERS = [fields_by_name, wrong_guesses, types, modules, compiled_code, threads_and_locks, collections]
READERS += [the_figures_of_the_gc, the_state_of_event_sources, the_descriptor_agrees_with_the_table]


@pytest.fixture(scope="module", params=["6.0", "7.0", "8.0", "9.0", "10.0", "10.0 on arm64"])
def recording(request):
    if not dotnet.DEPS.exists():
        pytest.skip("the runtimes are not installed; run `make test-setup`")
    if not request.param.endswith("arm64"):
        yield record(request.param, READERS)
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "instructions", arm64_instructions)
        yield record_arm64(READERS)


@pytest.mark.parametrize("read", READERS)
def test_known_answers(recording, read):
    read(recording.open(), recording)


def test_damaged_memory_is_refused_or_read_but_never_a_crash(recording):
    chance, refused = random.Random(1), 0
    for _ in range(60):
        pages = dict(recording.pages)
        for start in chance.sample([start for start, page in pages.items() if page], 3):
            pages[start] = chance.choice([b"", bytes(PAGE), chance.randbytes(PAGE)])
        clr = recording._replace(pages=pages).open()
        for heap in clr.code.list() or ():
            for _, _, method_desc in clr.code.extents(clr.code.starts(heap)):
                clr.types.method(method_desc)
        clr.threads.read(), clr.gc.token(), event_sources.held_locks(clr)
        refused += 1
        with contextlib.suppress(FormatError):
            if clr.find_type("Recorded", "Demo.Recorded"):
                static(clr, "order").field("Customer").field("Name").string(80)
                refused -= 1
    assert 0 < refused < 60


def from_descriptor_alone(recording, change, source=None):
    """Each offset that the descriptor could give is spoiled first, so none can come from the table."""
    memory = Pages(dict(recording.pages), source)
    _, size, text = struct.unpack("<12sIQ", memory.read(recording.descriptor, 24))
    memory.write(text, next_runtime.rewritten(memory.read(text, size), change))
    descriptor, spoiled = Descriptor(memory, recording.descriptor), defaultdict(dict)
    for name, value in descriptor.values(Layout()).items():
        structure, key = name.split(".")
        spoiled[structure][key] = value + 1000 if isinstance(value, int) else ()
    chosen = from_descriptor(descriptor, changed(Layout(), None, **spoiled))
    return chosen and ClrRuntime(memory, chosen.layout, chosen.variables, recording.dac_table[1])


def thread_names(clr, _):
    assert "A waiter with a long name" in {each.name for each in clr.threads.read()}


DESCRIBED_READERS = [fields_by_name, wrong_guesses, types, modules, compiled_code, thread_names]
ALL_DESCRIBED = Feature.NAMES | Feature.TIERS | Feature.MODULES | Feature.FIELDS | Feature.THREADS


@pytest.fixture(scope="module")
def described():
    def read_all(clr, recording):
        alone = from_descriptor_alone(recording, next_runtime.as_it_is, clr.memory)
        for read in DESCRIBED_READERS:
            read(alone, recording)

    if not dotnet.DEPS.exists():
        pytest.skip("the runtimes are not installed; run `make test-setup`")
    return record("10.0", [read_all, collections])


@pytest.mark.parametrize(
    ("change", "features"),
    [(next_runtime.as_it_is, ALL_DESCRIBED & ~Feature.TIERS), (next_runtime.as_net11_writes_it, ALL_DESCRIBED)],
)
def test_the_descriptor_alone_gives_the_same_answers(described, change, features):
    clr = from_descriptor_alone(described, change)
    assert clr.layout.features == features and not clr.gc.is_readable
    for read in DESCRIBED_READERS:
        read(clr, described)


def test_threads_are_found_when_links_point_at_them_as_in_net11(described):
    old, new = (from_descriptor_alone(described, next_runtime.as_net11_writes_it) for _ in range(2))
    threads, shape = old.threads.addresses(), old.layout
    first = old.threads._store + shape.thread_store.first_link.offset
    for link, thread in zip([first, *(it + shape.thread.link.offset for it in threads)], threads, strict=False):
        new.memory.write(link, struct.pack("<Q", thread))
    assert new.threads.read() == old.threads.read() != []


@pytest.mark.parametrize(
    ("path", "value", "features"),
    [
        (("version",), 1, None),  # a preview of .NET 11
        (("version",), 3, None),
        (("contracts", "ExecutionManager"), "c2", None),
        (("contracts", "ExecutionManager"), 2, None),
        (("globals", "StubCodeBlockLast"), "0x1f", None),
        (("globals", "ExecutionManagerCodeRangeMapAddress"), [9999], None),
        (("types", "RangeSection"), [], None),
        (("contracts", "RuntimeTypeSystem"), "c2", Feature.NONE),
        (("types", "MethodTable", "MTFlags2"), "x", Feature.NONE),
        (("types", "MethodTable", "EEClassOrCanonMT"), 56, Feature.NONE),  # the BPF programs have it compiled in
        (("contracts", "CodeVersions"), "c2", ALL_DESCRIBED & ~Feature.TIERS),
        (("contracts", "Thread"), None, ALL_DESCRIBED & ~Feature.THREADS),
        (("types", "String", "m_FirstChar"), 16, Feature.NAMES | Feature.TIERS | Feature.MODULES),
    ],
)
def test_what_is_not_understood_costs_the_features_that_need_it(described, path, value, features):
    def change(descriptor):
        descriptor = next_runtime.as_net11_writes_it(descriptor)
        functools.reduce(dict.get, path[:-1], descriptor)[path[-1]] = value
        return descriptor

    clr = from_descriptor_alone(described, change)
    assert (clr and clr.layout.features) == features


def test_all_releases_agree_on_what_the_bpf_programs_are_compiled_with():
    assert len({str(constants_for_bpf(layout)) for layout in BY_MAJOR.values()}) == 1


def test_on_arm64_no_offset_of_an_earlier_release_is_believed():
    layouts = {major: on_cpu(layout, "aarch64") for major, layout in BY_MAJOR.items()}
    assert [major for major, layout in layouts.items() if layout.has_table or layout.features] == [10]
