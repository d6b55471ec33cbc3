"""The events that CoreCLR itself reports, through EventPipe."""
