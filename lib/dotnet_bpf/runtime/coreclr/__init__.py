"""CoreCLR's structures, read from its memory."""
