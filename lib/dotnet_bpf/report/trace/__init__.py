"""Raw recordings, as Chrome traces."""
