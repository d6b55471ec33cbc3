"""The NetTrace stream, and the payloads of CoreCLR's events."""
