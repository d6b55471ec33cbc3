"""Folded stacks."""
