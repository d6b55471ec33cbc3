"""Native allocations."""
