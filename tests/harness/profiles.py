"""Profiles made up for the tests and benchmarks of the reports."""

import random
from collections import Counter

from dotnet_bpf.model import LOST_FRAME, TRUNCATED_FRAME, Frame, FrameKind, Labels, Profile, Recording, Unit
from dotnet_bpf.report.labels import parse_label

HOSTILE = "</script><b>&amp;{{script}}<!--"


def profile_of(stacks, unit=Unit.SAMPLES, event="cpu-clock", **recording):
    """From weights by folded stack."""
    frames = {tuple(map(parse_label, reversed(text.split(";")))): weight for text, weight in stacks.items()}
    return Profile(Recording(event, unit, **recording), frames)


def labelled(weights, unit=Unit.SAMPLES, event="cpu-clock", **recording):
    """From weights by labels and folded stack."""
    by_labels = {labels: profile_of(stacks).stacks for labels, stacks in weights.items()}
    return Profile(Recording(event, unit, **recording), _summed(by_labels), by_labels=by_labels)


def _summed(by_labels):
    sums = Counter()
    for stacks in by_labels.values():
        sums.update(stacks)
    return dict(sums)


def weights_of(profile):
    """Weights by folded stack."""
    weights = {}
    for stack, weight in profile.stacks.items():
        text = ";".join(frame.name for frame in reversed(stack))
        weights[text] = weights.get(text, 0) + weight
    return weights


def shop(unit=Unit.SAMPLES, event="cpu-clock"):
    """1,000 in all, with every kind of frame, two tiers of one method, and something lost."""
    main = Frame("Shop.App::Main", FrameKind.JIT, "Shop")
    add = Frame("Shop.Cart::Add", FrameKind.JIT, "Shop", "C:\\src\\Cart.cs", 12)
    pay = Frame("Shop.Größe<T>::Pay(int32)", FrameKind.JIT, "Shop")
    concat = Frame("System.String::Concat", FrameKind.READY_TO_RUN, "System.Private.CoreLib")
    write = Frame("write", FrameKind.NATIVE, "/usr/lib/libc.so.6")
    stacks = {
        (add, main): 401,
        (concat, add, main): 101,
        (concat._replace(kind=FrameKind.JIT), add, main): 98,
        (concat, pay, main): 211,
        (Frame("vfs_write", FrameKind.KERNEL), write, pay, main): 89,
        (Frame(HOSTILE, FrameKind.JIT, HOSTILE), main): 80,
        (write, TRUNCATED_FRAME): 13,
        (LOST_FRAME,): 7,
    }
    period = 10_000_000 if event == "cpu-clock" else 0
    recording = Recording(event, unit, "Shop", 4242, 1_700_000_000 * 10**9, 10 * 10**9, period, lost_events=3)
    return Profile(recording, stacks, complete=980)


def large(count=100_000, deepest=600):
    """`count` distinct stacks that branch as real ones do. Most are 20 to 60 frames deep."""
    chance = random.Random(1)
    frames = [Frame(f"Big.Space{n % 50}.Type{n % 997}::Method{n}", FrameKind.JIT, "Big") for n in range(20_000)]
    paths = [tuple(chance.choices(frames, k=depth)) for depth in (deepest, *[40] * 200)]
    stacks = dict.fromkeys(paths, count // 10)
    while len(stacks) < count:
        path = chance.choice(paths)
        added = chance.randint(1, 12)
        paths.append((*chance.choices(frames, k=added), *path[added:]))
        stacks[paths[-1]] = int(chance.paretovariate(1.5))
    return Profile(Recording("cpu-clock", Unit.SAMPLES, "Big"), stacks)


def long_timeline(seconds=600, threads=64):
    """Four events of a service that keeps 8 CPUs busy, over 30,000 distinct stacks, in slices of 100 ms."""
    chance, stacks = random.Random(2), list(large(30_000, deepest=200).stacks)
    # For each event: its unit, its distinct stacks, and how many of them a slice has, with what weight.
    events = {
        "cpu-clock": (Unit.SAMPLES, stacks, 80, 1),
        "offcpu": (Unit.MICROSECONDS, stacks[:500], 128, 50_000),
        "alloc": (Unit.BYTES, stacks[:5000], 50, 100_000),
        "gc": (Unit.MICROSECONDS, stacks[:100], 1, 3000),
    }
    profiles = []
    for event, (unit, pool, count, weight) in events.items():
        by_labels = {}
        for ms in range(0, 1000 * seconds, 100):
            for stack in chance.choices(pool, k=count):
                labels = Labels(1, "Big", chance.randrange(threads) + 1, ".NET TP Worker", time_ms=ms)
                by_labels.setdefault(labels, {})[stack] = chance.randint(1, 2 * weight)
        recording = Recording(event, unit, "Big", 1, duration_ns=seconds * 10**9, slice_ms=100)
        profiles.append(Profile(recording, _summed(by_labels), by_labels=by_labels))
    return profiles
