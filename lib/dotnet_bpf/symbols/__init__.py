"""From an address to a frame, and from a name to code."""
