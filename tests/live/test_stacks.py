"""The shared walker, on stacks that a frame-pointer walk gets wrong."""

import re

import pytest

from harness import dotnet
from harness.programs import Tool, start_target

ORDERS = ["frameless", "dispatch", "replaced", "catch", "memmove", "malloc", "syscall", "qsort", "library"]
ORDERS += ["dispatch"] * 3  # only a twentieth of its samples are behind the stub


@pytest.fixture(scope="module", params=["3.1", "6.0", *dotnet.CURRENT])
def result(request):
    library = dotnet.compile_c("frameless.c", "-shared", "-fPIC", "-O2", "-fomit-frame-pointer")
    with start_target("Shapes.cs", request.param, LD_LIBRARY_PATH=str(library.parent)) as target:
        target.ask("frameless 600")  # to tier 1, where methods lose their frames
        with Tool("dotnet-profile", "-F", 1999, "-a", target.pid) as tool:
            for order in ORDERS:
                target.ask(f"{order} 500")
    return tool.result


def share(result, of, matching):
    """Of the samples whose stack holds one pattern, the share that holds another. Names are shortened."""
    lines = [(re.sub(r"Demo.Shapes::|_\[[jrs]\]", "", ";".join(stack)) + ";", n) for stack, n in result.folded.items()]
    chosen = [(line, weight) for line, weight in lines if re.search(of, line)]
    assert sum(weight for _, weight in chosen) > 20
    return sum(weight for line, weight in chosen if re.search(matching, line)) / sum(weight for _, weight in chosen)


@pytest.mark.checkered
def test_frameless_methods_keep_their_callers(result):
    assert share(result, ";Leaf;", ";Frameless;Middle;Leaf;") == 1


def test_a_method_behind_a_dispatch_stub_keeps_its_caller(result):
    assert share(result, "::Area;", r";Main;Obey;Repeat;Dispatch;Demo.\w+::Area;") == 1


@pytest.mark.parametrize("version", ["8.0", "9.0", "10.0"])
def test_the_write_barrier_is_named_under_the_method_that_stores(version):
    with start_target("Shapes.cs", version) as target, Tool("dotnet-profile", "-F", 1999, target.pid) as tool:
        target.ask("store 500")
    assert share(tool.result, r";\[write barrier\];", r";Repeat;Store;\[write barrier\];") > 0.95


def test_a_body_replaced_in_mid_loop_appears_once_under_its_caller(result):
    assert share(result, ";Replaced;", ";Main;Obey;Replaced;(?!Replaced)") == 1


def test_a_catch_block_is_under_its_method(result):
    assert share(result, ";Catch;Frameless;", ";Main;Obey;Repeat;Catch;") > 0.99


@pytest.mark.parametrize(
    ("caller", "native"),
    [("Move", r"[^;]*(mem|libc)"), ("Allocate", "(malloc|free);"), ("Ask", r"getrandom;(.*_\[k\];){3}")],
)
def test_libc_and_system_calls_show_their_managed_caller(result, caller, native):
    assert share(result, f";{caller};", f";Main;Obey;Repeat;{caller};") > 0.99
    assert share(result, f";{caller};", f";{caller};([^;]*IL_STUB[^;]*;)?{native}") > 0.5


def test_a_callback_is_whole_through_libc(result):
    assert share(result, ";Compare;", ";Main;Obey;Repeat;Sort;.*qsort.*;Compare;") > 0.99


def test_a_library_with_no_frame_pointers_is_unwound_soon_after_it_is_loaded(result):
    assert share(result, "inner;", ";Main;Obey;Repeat;CallLibrary;([^;]*;)?outer;inner;") > 0.8
    assert share(result, ";CalledBack;", ";CallLibrary;([^;]*;)?outer;inner;.*CalledBack;") > 0.9


def test_the_closing_line_gives_the_share_of_whole_stacks(result):
    assert float(re.search(r"([\d.]+)% of stacks reach their thread's start", result.stderr)[1]) >= 99
