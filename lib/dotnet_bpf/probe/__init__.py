"""Following a method: its bodies, their debug registers, latency, arguments and the brake."""
