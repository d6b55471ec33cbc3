"""Taking a heap snapshot from a runtime."""
