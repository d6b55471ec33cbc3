"""Judging inlined frames by a run of the same program in which nothing is inlined."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

NO_INLINING = {"DOTNET_JITMinOpts": "1", "DOTNET_ReadyToRun": "0", "DOTNET_TieredCompilation": "0"}


def _name(label):
    return re.sub(r"(?<=lambda_method)\d+", "", label[:-4])


def managed_runs(stack):
    """The runs of managed frames in a stack that was folded with -a."""
    run = []
    for label in (*stack, ""):
        if label.endswith(("_[j]", "_[r]", "_[i]")):
            run.append(label)
        elif run:
            yield run
            run = []


def chains_of(folded):
    """The weight of each pair of real frames, with the inlined ones between them."""
    chains = Counter()
    for stack, weight in folded.items():
        for run in managed_runs(stack):
            real = [depth for depth, label in enumerate(run) if not label.endswith("_[i]")]
            for caller, callee in pairwise(real):
                chains[tuple(map(_name, run[caller : callee + 1]))] += weight
    return chains


def judge(folded, oracle):
    """The chains by verdict. A pair is judged only if the oracle has shown some way from its caller to its callee."""
    shown = defaultdict(set)
    chains = chains_of(folded)
    wanted = {(chain[0], chain[-1]) for chain in chains}
    for run in {tuple(map(_name, run)) for stack in oracle for run in managed_runs(stack)}:
        for first, caller in enumerate(run):
            for last in range(first + 1, min(len(run), first + 22)):
                if (caller, run[last]) in wanted:
                    shown[caller, run[last]].add(run[first : last + 1])
    verdicts = defaultdict(Counter)
    for chain, weight in chains.items():
        ways = shown[chain[0], chain[-1]]
        if not ways:
            verdict = "not judged"
        elif chain in ways:
            verdict = "complete"
        else:
            verdict = "partial" if any(way[: len(chain) - 1] == chain[:-1] for way in ways) else "never shown"
        verdicts[verdict][chain] = weight
    return verdicts
