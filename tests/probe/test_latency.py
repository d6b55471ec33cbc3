from dotnet_bpf.probe.latency.histogram import Durations
from dotnet_bpf.probe.results import Latency


def test_percentiles_and_the_log2_histogram():
    durations = Durations()
    for bucket, count, each in ((9, 1, 70_000), (1, 49, 5000), (2, 49, 6000), (0, 1, 0)):
        durations.add(bucket, count, count * each)
    assert durations.summary() == Latency(100, 6090, 5000, 6000, ((0, 1, 1), (4096, 8191, 98), (65536, 131071, 1)))


def test_nothing_timed():
    assert Durations().summary() == Latency(0, 0, 0, 0, ())
