"""Symbols for native libraries and the kernel."""
