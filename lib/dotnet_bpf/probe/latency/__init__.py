"""Timing calls."""
