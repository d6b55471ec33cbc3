"""Why a process died: what the kernel notes and copies in its last moment, and the reading of that."""
