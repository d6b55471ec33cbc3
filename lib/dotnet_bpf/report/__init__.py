"""Values in, text or bytes out. Nothing here needs root, a process or bcc."""
