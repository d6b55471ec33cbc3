"""A heap snapshot's types, holders and changes as tables, as JSON, and as a profile for the flame graph."""
