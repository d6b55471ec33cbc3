"""Symbols for JIT code."""
