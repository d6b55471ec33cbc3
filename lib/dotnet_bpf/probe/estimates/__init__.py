"""Counts that cannot be exact: methods that take turns, and methods that outrun their traps."""
