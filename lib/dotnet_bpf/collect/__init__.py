"""The events that a profile can count. `events.py` lists them; `collector.py` has their collectors' interface."""
