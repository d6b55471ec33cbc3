"""The events that a profile can count, one file each. `events.py` lists them, and `base.py` has their interface."""
