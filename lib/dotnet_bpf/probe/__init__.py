"""Following a method: its bodies, their debug registers, latency and arguments."""
