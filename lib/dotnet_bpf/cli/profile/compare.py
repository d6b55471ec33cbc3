"""dotnet-profile --diff: two saved profiles side by side, and the gate that a build can fail on."""

from __future__ import annotations

import argparse
import contextlib

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.comparison import comparable
from dotnet_bpf.analysis.filters import Filters
from dotnet_bpf.analysis.gate import judge
from dotnet_bpf.analysis.noise import sample_weight, with_sample_weight
from dotnet_bpf.analysis.stable_names import with_stable_names
from dotnet_bpf.cli.console import say
from dotnet_bpf.cli.output import ProfileOutput
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Profile
from dotnet_bpf.report.gate import difference_json, verdict_text
from dotnet_bpf.report.style import Style

THRESHOLD_PASSED = 3  # the exit status


def compare(before: Profile, after: Profile, output: ProfileOutput, options: argparse.Namespace) -> int:
    """Returns the exit status."""
    gated, style = options.fail_above is not None, Style(plumbing=options.plumbing, top=options.top)
    if gated:
        _require_evidence(before, after, options)
    before, after = map(with_sample_weight, (before, after))
    had_weight = before.total or after.total
    before, after = map(_filters(options).apply, (comparable(before, after, options.normalize), after))
    before, after = map(with_stable_names, (before, after))
    if gated and options.focus and had_weight and not (before.total or after.total):
        raise Error("the filters keep nothing of either profile, so there is nothing to judge. Check --focus.")
    verdict = (
        judge(readable(before, style.plumbing), readable(after, style.plumbing), options.fail_above) if gated else None
    )
    with contextlib.suppress(BrokenPipeError):  # a reader such as `head` must not turn a failure into status 0
        document = difference_json(before, after, verdict, style) if options.json else None
        output.write_difference(before, after, in_place_of_table=document)
    if verdict:
        say(verdict_text(verdict, after.recording.unit, style))
    return THRESHOLD_PASSED if verdict and verdict.failed else 0


def _require_evidence(before: Profile, after: Profile, options: argparse.Namespace) -> None:
    """A gate that passes because a recording went wrong would never be noticed."""
    old, new = before.recording, after.recording
    if old.event and new.event and old.event != new.event:
        raise Error(f"cannot judge {new.event} by {old.event}. Give two profiles of one event, or choose one with -e.")
    for path, profile in zip(options.diff, (before, after), strict=True):
        # No exception or lock wait at all is a result, but no sample at all is a failed recording.
        if not profile.total and sample_weight(profile):
            raise Error(f"cannot judge by {path}: it holds no samples. Record it again, or for longer.")


def _filters(options: argparse.Namespace) -> Filters:
    return Filters(options.focus, options.ignore, options.hide)
