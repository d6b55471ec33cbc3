from dotnet_bpf.endings.cycles import overflow_of
from dotnet_bpf.model import TRUNCATED_FRAME, Frame, FrameKind


def stack(names, *, is_whole=False):
    return (*(Frame(name, FrameKind.JIT) for name in names), *(() if is_whole else [TRUNCATED_FRAME]))


def spelled(frames):
    return "".join("~" if frame == TRUNCATED_FRAME else frame.name for frame in frames)


def test_one_turn_ends_with_the_method_that_was_entered():
    frames, overflow = overflow_of(stack("xy" + "cab" * 30), stack("bcEM", is_whole=True), (), 900)
    assert (spelled(frames), spelled(overflow.cycle), spelled(overflow.callers)) == ("xyabcEM", "abc", "EM")


def test_a_method_may_come_twice_in_a_turn():
    assert sorted(spelled(overflow_of(stack("abac" * 30), (), (), 0)[1].cycle)) == list("aabc")


def test_where_the_data_decide_each_recurring_method_is_listed_once():
    irregular = "x" + "".join("ab" if bin(turn).count("1") % 2 else "ac" for turn in range(61))
    assert sorted(spelled(overflow_of(stack(irregular), (), (), 0)[1].cycle)) == list("abc")


def test_an_outer_walk_that_stays_in_the_cycle_tells_no_caller():
    frames, overflow = overflow_of(stack("ab" * 50), stack("ab" * 50), (), 900)
    assert (spelled(frames), overflow.callers) == ("ab~", ())


def test_a_stack_that_is_whole_or_never_repeats_has_no_cycle():
    for inner in stack("aaaaM", is_whole=True), stack("abcdefgh"):
        frames, overflow = overflow_of(inner, (), (), 0)
        assert (frames, overflow.cycle) == (inner, ())


def test_a_method_that_only_the_older_tier_shows_is_no_caller():
    _, overflow = overflow_of(stack("ab" * 50), stack("alblaEM", is_whole=True), stack("albla", is_whole=True), 900)
    assert spelled(overflow.callers) == "EM"
