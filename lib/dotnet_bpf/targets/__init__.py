"""One traced process, the tracker of all of them, and discovery."""
