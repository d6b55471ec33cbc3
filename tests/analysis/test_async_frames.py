import pytest

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.source_names import source_name
from dotnet_bpf.model import Frame, FrameKind, Profile, Recording, Unit
from harness.profiles import profile_of, weights_of

BUILDER = "System.Runtime.CompilerServices.AsyncTaskMethodBuilder`1"
START = "System.Runtime.CompilerServices.AsyncMethodBuilderCore::Start"
POOL = (
    "clone3;start_thread;System.Threading.Thread::StartCallback;"
    "System.Threading.PortableThreadPool+WorkerThread::WorkerThreadStart;System.Threading.ThreadPoolWorkQueue::Dispatch"
)
RESUME = f"{BUILDER}+AsyncStateMachineBox`1::MoveNext;System.Threading.ExecutionContext::RunInternal"
FINISH = f"{BUILDER}::SetResult;System.Threading.Tasks.Task::RunContinuations"
OUTER, INNER = "A.B+<Outer>d__1::MoveNext", "A.B+<Inner>d__2::MoveNext"


@pytest.mark.parametrize(
    ("compiled", "source"),
    [
        ("A.B+<Load>d__3::MoveNext", "A.B::Load"),
        ("A.B`1+<Load>d__3`1::MoveNext", "A.B`1::Load"),
        ("A.B+<System-IAsyncDisposable-DisposeAsync>d__5::MoveNext", "A.B::System.IAsyncDisposable.DisposeAsync"),
        ("A.B+<>c::<Load>b__3_1", "A.B::Load.lambda#1"),
        ("A.B+<>c__DisplayClass3_0`1::<Load>b__0", "A.B::Load.lambda#0"),
        ("A.B::<.ctor>b__3_2", "A.B::.ctor.lambda#2"),
        ("A.B::<Load>g__Parse|3_0", "A.B::Load.Parse"),
        ("A.B+<<Load>g__Parse|3_0>d::MoveNext", "A.B::Load.Parse"),
        ("Program::<Main>$", "Program::Main"),
        ("Program+<<Main>$>d__0::MoveNext", "Program::Main"),
        ("Program+<>c+<<<Main>$>b__0_4>d::MoveNext", "Program::Main.lambda#4"),
        *((name, name) for name in ("A.B+<>c::.cctor", "A.List`1+Enumerator::MoveNext", "std::vector<int>::at")),
    ],
)
def test_source_names(compiled, source):
    assert source_name(compiled) == source


@pytest.mark.parametrize(
    ("stack", "shown"),
    [
        (f"A.B::Outer;{START};{OUTER};A.B::Inner;{START};{INNER}", "A.B::Outer;A.B::Inner"),
        (f"A.B::Inner;{START};{INNER};A.B::Inner;{START};{INNER}", "A.B::Inner;A.B::Inner"),
        (
            f"[worker];{POOL};{RESUME};{INNER};{FINISH};{RESUME};{OUTER}",
            "[worker];[thread pool];[continuation];A.B::Inner;[continuation];A.B::Outer",
        ),
        (f"{POOL};System.Threading.Tasks.Task::InnerInvoke;A.B+<>c::<Run>b__0_0", "[thread pool];A.B::Run.lambda#0"),
        (f"{INNER};{FINISH}", "A.B::Inner;System.Threading.Tasks.Task::RunContinuations"),
        (f"{INNER};{BUILDER}::GetStateMachineBox;JIT_New", f"A.B::Inner;{BUILDER}::GetStateMachineBox;JIT_New"),
        (
            "A.B::Run;System.Threading.Tasks.Task::Wait;A.B::Spin",
            "A.B::Run;System.Threading.Tasks.Task::Wait;A.B::Spin",
        ),
    ],
)
def test_plumbing_folds_but_keeps_its_own_time(stack, shown):
    profile = profile_of({stack: 7})
    assert weights_of(readable(profile)) == {shown: 7}
    assert weights_of(readable(profile, as_is=True)) == {stack: 7}


def test_the_name_of_a_type_is_never_plumbing():
    path = tuple(
        Frame(name, FrameKind.LABEL)
        for name in ("A.Order", f"{BUILDER}+Box", "System.Threading.Tasks.TaskContinuation")
    )
    profile = Profile(Recording("heap", Unit.BYTES), {path: 7})
    assert readable(profile).stacks == {path: 7}
