import json

from dotnet_bpf.analysis.endings import death_method, death_summary
from dotnet_bpf.endings.results import Cause, Death, OomKill, ThrownException
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind
from dotnet_bpf.report.endings import ending_fields, ending_lines

PAY = Frame("Shop::Pay", FrameKind.JIT, "Shop", "C:\\src\\Shop.cs", 12, own=True)
LOAD = Frame("Shop+<Load>d__3::MoveNext", FrameKind.JIT, "Shop", own=True)
PARSE = Frame("System.Int32::Parse", FrameKind.READY_TO_RUN, "System.Private.CoreLib", own=False)
START = Frame("start_thread", FrameKind.NATIVE, "/libc.so.6")


def crash(exception, *frames):
    return Death(Cause.EXCEPTION, 134, frames, exception, signal=6, thread="worker", tid=7)


def test_a_wrapper_goes_by_what_it_holds():
    held = ThrownException("System.FormatException", "bad\nnumber \x1b[0m", (PARSE, LOAD))
    death = crash(ThrownException("System.TypeInitializationException", "", (PAY,), (held,)), PAY, START)
    assert death_method(death) == "Shop::Load"
    assert death_summary(death) == (
        'An exception was not handled: System.FormatException "bad number \x1b[0m", thrown in Shop::Load. '
        "It was inside a System.TypeInitializationException."
    )
    assert ending_lines(death) == [
        *("", "System.TypeInitializationException", "    Shop::Pay (Shop.cs:12)"),
        *("", r"Caused by System.FormatException: bad\nnumber \x1b[0m", "    System.Int32::Parse", "    Shop::Load"),
    ]
    fields = json.loads(json.dumps(ending_fields(death)))
    assert (fields["cause"], fields["status"], fields["frames"]) == ("exception", 134, ["Shop::Pay", "start_thread"])
    assert (fields["exception"]["lines"], fields["exception"]["inner"][0]["message"]) == (["Shop.cs:12"], held.message)


def test_an_exception_with_no_frame_of_the_application_is_blamed_by_the_threads_stack():
    assert death_method(crash(ThrownException("E", frames=(PARSE,)), PARSE, PAY)) == "Shop::Pay"


def test_no_caller_is_blamed_for_a_frame_that_has_no_name():
    assert death_method(Death(Cause.FAIL_FAST, 134, (UNKNOWN_FRAME, PAY))) is None


def test_an_oom_kill_that_another_process_set_off():
    death = Death(Cause.OOM_KILL, 137, oom_kill=OomKill(3 << 30, 1 << 20, 0, "backup"))
    assert death_summary(death) == (
        "The kernel killed it for want of memory. It held 3.00 GiB of its own, 1.00 MiB of files and 0 B of shared "
        "memory. It was backup that met the limit."
    )
    assert (death_method(death), ending_lines(death)) == (None, [])
