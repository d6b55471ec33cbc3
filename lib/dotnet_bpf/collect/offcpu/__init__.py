"""The time that threads spend off the CPU."""
