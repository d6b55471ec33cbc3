"""Compiling and loading BPF programs. It is the only importer of bcc."""
