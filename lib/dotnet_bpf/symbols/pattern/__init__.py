"""METHOD: its syntax, and the methods that it matches."""
