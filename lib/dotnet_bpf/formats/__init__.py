"""Bytes in, values out. Nothing here needs root, a process or bcc."""
