"""Frames for the methods that a compiler has inlined."""
