"""The only layer that talks to bcc: programs, perf events, probes and stack tables."""
