"""The maps that perf and bcc read."""
