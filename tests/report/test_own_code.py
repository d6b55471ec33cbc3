"""The default table: the application's own methods first, on one screen."""

import random

import pytest

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.grouping import Grouping
from dotnet_bpf.analysis.own_code import blame
from dotnet_bpf.model import Diagnostic, Labels, Unit, WarningCode
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import table
from dotnet_bpf.report.terminal.live import profile_lines
from dotnet_bpf.report.terminal.stacks import stack_rows
from harness.profiles import labelled, large, profile_of, shop

TASK = "System.Threading.Tasks.Task"
FUTEX = "pthread_cond_wait;do_futex_[k];__futex_wait_[k]"
RESUMES = "System.Runtime.CompilerServices.AsyncStateMachineBox`1::MoveNext"


def rows(profile, **style):
    return [" ".join(row.split()) for row in table.write(profile, Style(**style)).decode().splitlines()]


def waits(stacks, event="offcpu"):
    return profile_of(stacks, Unit.MICROSECONDS, event, duration_ns=10**9)


@pytest.mark.parametrize(
    ("stack", "method", "doing"),
    [
        ("A.P::Main;A.B::Run", "A.B::Run", "itself"),
        ("A.B::Run;[stub]_[s]", "A.B::Run", "itself"),
        ("A.B::Run;asm_exc_page_fault_[k];clear_page_[k]", "A.B::Run", "[kernel]"),
        ("A.B::Run;System.Text.RegularExpressions.Regex::IsMatch;System.X::Y", "A.B::Run", "Regex::IsMatch"),
        ("A.B::Run;System.R.Regex::Run;dynamicClass::Regex1_Scan", "A.B::Run", "Regex::Run"),
        ("A.B::Run;Newtonsoft.Json.JsonConvert::SerializeObject", "A.B::Run", "JsonConvert::SerializeObject"),
        ("A.B::Run;dynamicClass::IL_STUB_PInvoke;libpng.so+0x10", "A.B::Run", "libpng.so"),
        (f"A.B::Run;[Monitor.Enter];libcoreclr.so+0x10;{FUTEX}", "A.B::Run", "[Monitor.Enter]"),
        ("A.B::Run;libcoreclr.so+0x10", "A.B::Run", "[runtime]"),
        (f"A.B::Run;{TASK}`1::GetResultCore;{TASK}::InternalWaitCore;{FUTEX}", "A.B::Run", "Task::Wait"),
        (f"A.B::Run;{TASK}`1::get_Result", "A.B::Run", "Task`1::get_Result"),
        ("A.B::Run;dynamicClass::lambda_method3;System.String::Concat", "A.B::Run", "String::Concat"),
        (
            "dynamicClass::Get-Prime;System.M.Ops::Pipe;dynamicClass::<ScriptBlock>",
            "dynamicClass::Get-Prime",
            "Ops::Pipe",
        ),
        ("Microsoft.K.Http::Serve;dynamicClass::lambda_method3", "dynamicClass::lambda_method3", "itself"),
        (f"A.B+<Pay>d__1::MoveNext;{RESUMES};Microsoft.K.Http+<Serve>d__2::MoveNext;send", None, "Http::Serve"),
        ("System.Threading.LowLevelLifoSemaphore::Wait;[Thread.Yield]", None, "[pool threads with no job]"),
        ("start_thread;[JIT];libclrjit.so+0x10", None, "[JIT]"),
    ],
)
def test_whose_work_a_stack_is(stack, method, doing):
    (shown,) = readable(profile_of({stack: 1})).stacks
    found = blame(shown)
    assert (found.method and found.method.name, found.doing) == (method, doing)


def test_the_table_opens_with_the_applications_methods_and_their_lines():
    shown = rows(shop())
    first = shown.index("Nearest application method")
    assert shown[first + 1 : first + 3] == [
        "SAMPLES SHARE METHOD DOING",
        "600 60.0% Shop.Cart::Add itself at Cart.cs:12 40.1%, String::Concat at Cart.cs:12 19.9%",
    ]
    assert first < shown.index("Hottest methods, by self")


@pytest.mark.parametrize("width", [None, 80, 132])
def test_a_large_profile_with_many_warnings_fits_one_screen_and_top_lifts_that(width):
    profile = large(2000)
    profile.recording.diagnostics += [Diagnostic(WarningCode.RECORDED, f"warning {n}") for n in range(9)]
    shown = table.write(profile, Style(width=width)).decode().splitlines()
    assert len(shown) <= 38 and max(map(len, shown)) <= (width or 200)
    assert "Big.Space" in shown[9] and "warning 8" in shown
    assert len(rows(profile, width=width, height=None)) > 90


def test_waits_have_no_table_of_leaves_and_a_main_that_awaits_shutdown_is_set_aside():
    host = f"A.P::Main;Microsoft.AspNetCore.Builder.WebApplication::Run;{FUTEX}"
    shown = rows(waits({host: 10**6, f"A.B::Pay;[Monitor.Enter];libcoreclr.so+0x10;{FUTEX}": 250_000}))
    assert shown[2] == "Not listed, as it seems to wait for shutdown: A.P::Main in WebApplication::Run (80.0%)."
    assert shown[6:8] == ["250.00 ms 20.0% A.B::Pay [Monitor.Enter]", ""]
    assert not any("SELF" in row or "A.P::Main" in row for row in shown[3:])
    assert "1.00 s 100.0% A.P::Main WebApplication::Run" in rows(waits({host: 10**6}))


@pytest.mark.parametrize(
    ("call", "microseconds", "is_listed"),
    [
        ("System.Console::ReadLine", 10**6, False),
        ("System.Threading.Thread::Sleep", 10**6, False),
        ("System.Threading.Thread::Sleep", 500_000, True),
        ("[Monitor.Enter]", 10**6, True),
        ("System.Net.Sockets.Socket::Receive", 10**6, True),
    ],
)
def test_a_main_whose_wait_may_be_the_trouble_is_listed(call, microseconds, is_listed):
    shown = rows(waits({f"A.P::Main;{call};{FUTEX}": microseconds, f"A.B::Pay;{FUTEX}": 5}))
    assert any("% A.P::Main " in row for row in shown) == is_listed


def test_the_leaves_of_a_wall_profile_are_those_of_running_threads():
    states = {Labels(state="running"): {"A.B::Pay;memcpy": 10}, Labels(state="blocked"): {f"A.B::Pay;{FUTEX}": 90}}
    shown = rows(labelled(states, Unit.MICROSECONDS, "wall"))
    first = shown.index("Hottest methods while running, by self")
    assert shown[first + 2 : first + 4] == ["10 us 10.0% 10 us 10.0% memcpy", ""]


def test_each_group_has_a_row():
    threads = {Labels(1, "App", 7, "billing"): {"A.B::Pay": 30, "A.B::Log": 5}, Labels(1, "App", 8, "gc"): {"f": 15}}
    shown = rows(Grouping(process=True, thread=True).apply(labelled(threads)))
    first = shown.index("Groups")
    assert shown[first + 2 : first + 4] == [
        "35 70.0% App/1 billing/7 A.B::Pay",
        "15 30.0% App/1 gc/8 [no application code]",
    ]


def test_an_idle_process_gets_a_pointer_to_waits():
    profile = profile_of({"A.B::Tick": 1}, period_ns=10**7, duration_ns=5 * 10**9)
    profile.complete = 1
    assert "-e wall" in rows(profile)[2] and "-e wall" not in "".join(rows(shop()))


@pytest.mark.parametrize(("jit", "is_noted"), [(300, True), (30, False)])
def test_a_process_that_still_compiles_much_is_said_to_be_warming_up(jit, is_noted):
    shown = rows(profile_of({"start_thread;[JIT];libclrjit.so+0x10": jit, "A.B::Run": 100}))
    assert shown[2].startswith("The JIT took 75.0%: it was still warming up") == is_noted


def test_a_stack_is_cut_in_the_middle_and_every_frame_is_accounted_for():
    chance = random.Random(5)
    for _ in range(300):
        kernel, native, library, own = (chance.randrange(30) for _ in range(4))
        labels = [f"k{n}_[k]" for n in range(kernel)] + [f"n{n}" for n in range(native)]
        labels += [f"System.L::M{n}" for n in range(library + 1)] + ["A.B::Guilty"]
        labels += [chance.choice(["A.B::C", "Microsoft.K::D"]) + str(n) for n in range(own)] + ["root"]
        limit = chance.randint(8, 16)
        shown = stack_rows(labels, limit=limit)
        assert len(shown) <= limit and shown[0].startswith(labels[0]) and shown[-1] == "root"
        assert not any(row.startswith("...") for row in shown[: shown.index("System.L::M0")])
        assert "A.B::Guilty" in shown
        counts = [int(word) for row in shown for word in row.split() if word.isdigit()]
        assert sum(counts) + sum(not row.startswith("...") for row in shown) == len(labels)


@pytest.mark.parametrize("height", [1, 5, 22, 50])
def test_the_live_view_fits_the_terminal(height):
    lines = profile_lines([large(500), profile_of({})], Style(), 80, height)
    assert len(lines) <= max(2, height) and "Ctrl-C" in lines[-1]
