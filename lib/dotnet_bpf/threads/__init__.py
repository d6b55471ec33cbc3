"""One look at every thread and pending async call of a process, with no pause."""
