"""From samples to a profile."""

from dotnet_bpf.analysis.grouping import Grouping
from dotnet_bpf.model import Frame, FrameKind, Labels, RawStack, Recording, Sample, Unit
from dotnet_bpf.symbols.profile_builder import ProfileBuilder
from harness.profiles import weights_of


class Inlining:
    """At 0x10, Leaf has been inlined into Middle."""

    def frames(self, address, time_ns=0):
        return tuple(Frame(name, FrameKind.JIT) for name in {0x10: ("Leaf", "Middle"), 0x20: ("Main",)}[address])

    def inlined_frames(self, address, callee, time_ns=0):
        return ()

    def runtime_function(self, address, time_ns=0):
        return None


def build(*samples):
    symbolizer = Inlining()
    builder = ProfileBuilder(lambda *_: symbolizer, lambda _: None)
    for sample in samples:
        builder.add([sample])
    return builder.finish(Recording("e", Unit.SAMPLES))


def test_an_address_may_stand_for_several_frames():
    profile = build(Sample("e", RawStack(1, (0x10, 0x21)), 3), Sample("e", RawStack(1, (0x20, 0x11)), 5))
    assert weights_of(profile) == {"Main;Middle;Leaf": 3, "Middle;Leaf;Main": 5}


def test_labels_are_frames_only_in_a_report_that_groups_by_them():
    labels = [Labels(1, "App", 7, "worker"), Labels(1, "App", 8, "timer"), Labels(1, "App", 7, "worker")]
    profile = build(*(Sample("e", RawStack(1, (0x20,)), 10**n, labels=each) for n, each in enumerate(labels)))
    assert weights_of(profile) == weights_of(Grouping().apply(profile)) == {"Main": 111}
    assert weights_of(Grouping(process=True).apply(profile)) == {"App/1;Main": 111}
    assert weights_of(Grouping(True, True).apply(profile)) == {"App/1;worker/7;Main": 101, "App/1;timer/8;Main": 10}
