"""Keeping uprobes and breakpoints on a method's bodies."""
