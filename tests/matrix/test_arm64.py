"""Each command's known answers on arm64, from a wheel, under emulation."""

import subprocess
import sys

import pytest

from harness import arm64, dotnet, verifier

pytestmark = [pytest.mark.timeout(7200), pytest.mark.xdist_group("arm64")]

KNOWN = "tests/live/test_known_answers.py"
ANSWERS = [KNOWN, "-k", "not overlayfs and not first_run and not musl"] + [
    f"tests/live/{name}"
    for name in (
        "probe/test_counting.py::test_the_signals_of_collections_add_no_call",
        "probe/test_counting.py::test_a_loop_that_was_replaced_before_the_run_is_one_call",
        "probe/test_structs.py::test_generated_signatures_are_read_rightly_or_refused[10.0-68]",
        "probe/test_structs.py::test_every_kind_of_value_as_an_argument_a_field_and_a_result[10.0]",
        "test_awkward_stacks.py::test_a_frameless_method_that_faults_is_under_its_caller[10.0]",
        "test_awkward_stacks.py::test_generated_frames_are_those_of_the_runtimes_own_trace[10.0]",
        "test_heapshot.py::test_from_memory_statics_have_their_class_and_a_stack_is_marked",
        "test_mapgen.py::test_the_merged_map_has_every_method_of_the_rundown[10.0]",
        "test_memory.py::test_the_parts_add_up_and_agree_with_the_gc_and_with_malloc[10.0-workstation]",
        "test_place_probe.py::test_place_record_and_remove[10.0]",
        "test_recording.py::test_named_after_the_exit_it_equals_the_live_profile[10.0]",
    )
]
DEATHS = "tests/live/test_endings.py::test_each_ending_has_its_cause_and_its_method[10.0]"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Builds the targets outside the guests, where that is quick."""
    subprocess.run([sys.executable, *arm64.PYTEST, *ANSWERS, DEATHS], capture_output=True)
    return arm64.install(dotnet.build_wheel(tmp_path_factory.mktemp("wheel")))


@pytest.mark.parametrize("kernel", arm64.KERNELS)
def test_programs_load_and_answers_are_right(kernel, python):
    loaded = verifier.assert_within_budget(arm64.run_in_guest(kernel, [python, "-m", "harness.verifier"], 900))
    output = arm64.run_in_guest(
        kernel, ["CI=true", python, *arm64.PYTEST, *ANSWERS], 5400, signed=kernel.endswith("16k")
    )
    print(f"{loaded}: {output.splitlines()[-1]}")


def test_the_bcc_of_arm64_compiles_the_atomic_exchanges(python):
    """Of all events, this one leans on them most."""
    shipped = next(python.parents[1].glob("lib/*/site-packages/dotnet_bpf/bpf/compiled"))
    hide = ["sh", "-c", f'mount -t tmpfs none {shipped} && exec "$@"', "-"]
    cold = ["XDG_CACHE_HOME=/run", *hide, python, *arm64.PYTEST, f"{KNOWN}::test_event[glibc-offcpu]"]
    assert "1 passed" in arm64.run_in_guest("6.12-arm64-16k", cold, 1800)


def test_each_death_has_its_cause(python):
    """On Linux 6.1, who called for an exit is not known."""
    assert "1 passed" in arm64.run_in_guest("6.12-arm64-16k", [python, *arm64.PYTEST, DEATHS], 1800)
