"""How much of a profile lacks its stack."""

from __future__ import annotations

from dotnet_bpf.model import Profile
from dotnet_bpf.model.units import percent, quantity


def gaps(profile: Profile, when: str = "") -> list[str]:
    """The weight whose stack is missing or cut short."""
    parts = (("Stacks lost", profile.lost), ("Stacks truncated", profile.truncated))
    return [
        f"{what}{when}: {quantity(weight, profile.recording.unit)} ({percent(weight, profile.total)})."
        for what, weight in parts
        if weight
    ]
