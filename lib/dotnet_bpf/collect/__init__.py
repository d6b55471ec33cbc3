"""The events that a profile can count, one file each."""
