"""The interface between a probe and the throttle."""

from __future__ import annotations

from typing import Protocol


class Throttleable(Protocol):
    """Something whose hits cost the target time. The throttle calls these methods from its own thread."""

    def hits(self) -> int:
        """What it has cost so far, in ordinary hits. One whose stack takes long to walk counts as several."""

    def set_weight(self, weight: int) -> None:
        """What each hit counts for from now on. Hits at weight 0 are ignored."""

    def pause(self) -> None:
        """Takes it out of the target's way."""

    def resume(self) -> None: ...
