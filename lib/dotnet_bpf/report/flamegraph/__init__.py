"""Flame graphs: the page and the picture."""
