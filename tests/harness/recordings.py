"""The same samples as a live profile and as a raw recording."""

from dotnet_bpf.analysis.grouping import Grouping
from dotnet_bpf.report.trace.writer import write_trace
from dotnet_bpf.run.raw_recording import RawRecorder
from dotnet_bpf.symbols.profile_builder import ProfileBuilder


def profile_and_trace(samples, recording, target, kernel_name, options):
    grouping = Grouping(thread=True)
    builder = ProfileBuilder(lambda pid, _: target.symbolizer if pid else None, kernel_name)
    recorder = RawRecorder(lambda pid, _: target if pid else None, kernel_name, options)
    for batch in samples[:2], samples[2:]:
        builder.add(batch)
        recorder.add(batch)
    return grouping.apply(builder.finish(recording)), write_trace(recorder.finish(recording), grouping)
