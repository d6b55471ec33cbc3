"""Names for the work of CoreCLR's native code, from what its stripped libraries still hold."""
