"""From the kernel's records of sends and events to calls, each under its request."""
