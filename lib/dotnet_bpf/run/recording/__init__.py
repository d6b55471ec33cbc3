"""The flight recorder's source: the last seconds of each target, and the moments that may be incidents."""
