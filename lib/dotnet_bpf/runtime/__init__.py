"""CoreCLR and Mono: which one runs, what it says over its socket, what it keeps in memory."""
