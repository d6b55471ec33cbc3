"""Mono: its perf map, its switches, and starting a program on it."""
