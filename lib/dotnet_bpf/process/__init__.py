"""A live Linux process: its identity, maps, memory and files."""
