"""The public API, and the examples that use it."""

import ctypes

import pytest

import dotnet_bpf
from dotnet_bpf.kernel.bpf import features
from harness import dotnet
from harness.probes import UNTIERED, probed
from harness.programs import Tool, start_target

COUNTER = "BPF_ARRAY(calls, u64, 1); int on_call(struct pt_regs *ctx) { calls.atomic_increment(0); return 0; }"


def example(name, *arguments):
    return Tool("python", dotnet.ROOT / "examples" / name, *arguments)


@pytest.fixture(scope="module")
def target():
    with probed(**UNTIERED) as target:
        target.ask("order+static+async 1")
        yield target


def test_the_example_that_names_its_own_stacks():
    with start_target("Busy.cs") as busy, example("name_frames.py", busy.pid) as script:
        busy.ask("fault 1009")
    faults = sum(count for stack, count in script.result.folded.items() if stack[-1] == "Demo.Busy::Touch")
    assert 1009 <= faults <= 1011  # its own code and stack may fault too


def test_the_example_that_attaches_its_own_function(target):
    with example("attach_function.py", target.pid, "Probed::Order") as script:
        target.ask("order 303")
    assert script.result.stdout == "-5 101\n100 101\n200 101\n"


@pytest.mark.parametrize("batches", [True, False], ids=["batched uprobes", "single uprobes"])
def test_one_function_serves_precompiled_new_and_async_code(monkeypatch, batches):
    if not batches:
        monkeypatch.setattr(features, "has_uprobe_batches", lambda: False)  # as on kernels before 6.10
    bpf = dotnet_bpf.compile_bpf(COUNTER)
    with probed(**UNTIERED) as target, dotnet_bpf.open_process(target.pid) as app:
        target.ask("async 1")
        with app.attach(r"IO\.Directory::Exists$|Probed::Plain$|Cart::AddAsync$", bpf, "on_call", regex=True) as calls:
            target.ask("static+ready+async 101")
        target.ask("static+ready+async 1")
    assert bpf[b"calls"][ctypes.c_int(0)].value == 303 if calls.exact else "gap" in calls.warnings[0]


def test_code_is_found_and_named(target):
    with dotnet_bpf.open_process(target.pid) as app:
        assert app.find_code("Probed::Other") == []
        target.ask("other 1")
        (body,) = app.find_code("Probed::Other")
        assert app.name(body.address + body.size - 1).name == "Demo.Probed::Other"
        assert app.name(1).name == "[unknown]"
        with pytest.raises(dotnet_bpf.Error, match="nearest"):
            app.find_code("Probed::Othre")


def test_a_profile_is_collected():
    with start_target("Busy.cs") as busy, dotnet_bpf.open_process(busy.pid) as app:
        busy.send("split 60000")
        profile = app.profile(0.5, frequency=499)
    assert isinstance(profile, dotnet_bpf.Profile)
    assert any(frame.name == "Demo.Busy::Heavy" for stack in profile.stacks for frame in stack)
