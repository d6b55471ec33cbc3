"""pprof's format."""
