"""The table and the page show the runtime's work by its name alone."""

import pytest

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.model import FrameKind
from dotnet_bpf.report.labels import frame_label, parse_label
from dotnet_bpf.report.terminal.closing import closing_line
from harness.profiles import profile_of, weights_of


@pytest.mark.parametrize(
    ("stack", "shown"),
    [
        ("A.B::Run;[GC];libcoreclr.so+0x10;libcoreclr.so+0x20;memset", "A.B::Run;[GC]"),
        ("A.B::Run;[GC];libcoreclr.so+0x10;madvise;do_madvise_[k]", "A.B::Run;[GC];do_madvise"),
        ("A.B::Run;[statics];libcoreclr.so+0x10;A.C::.cctor;write", "A.B::Run;[statics];A.C::.cctor;write"),
        ("start_thread;[JIT];libcoreclr.so+0x10;libclrjit.so+0x20", "start_thread;[JIT]"),
        ("A.B::Run;[Monitor.Enter];libcoreclr.so+0x10;pthread_cond_wait", "A.B::Run;[Monitor.Enter]"),
        ("A.B::Run;libcoreclr.so+0x10", None),
        ("A.B::Run;[GC];gc_heap::mark;libc.so.6+0x10", None),
        ("[truncated];libcoreclr.so+0x10", None),
    ],
)
def test_a_run_of_native_frames_is_collapsed_into_its_activity(stack, shown):
    profile = profile_of({stack: 3})
    assert weights_of(readable(profile)) == {shown or stack: 3}
    assert readable(profile, as_is=True) is profile


def test_the_closing_line_gives_the_share_that_ends_without_a_useful_name():
    named = {"A.B::Run": 500, "A.B::Run;[GC];libcoreclr.so+0x10;libc.so.6+0x10": 300, "libc.so.6+0x10;write": 130}
    bare = {"A.B::Run;[unknown]": 10, "libc.so.6+0x10": 20, "[statics];libcoreclr.so+0x10;A.B::.cctor;libz.so+0x1": 40}
    assert closing_line(profile_of(named | bare)).endswith("; 7.0% of stacks end without a useful name.")


def test_an_inlined_frame_keeps_its_mark_in_folded_text():
    frame = parse_label("A.B::Run (B.cs:3)_[i]")
    assert (frame.name, frame.kind, frame.line, frame.inlined) == ("A.B::Run", FrameKind.JIT, 3, True)
    assert frame_label(frame, annotate=True) == "A.B::Run (B.cs:3)_[i]"
