"""A probe's report."""
