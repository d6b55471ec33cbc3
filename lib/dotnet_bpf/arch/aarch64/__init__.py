"""arm64: registers, system calls, instruction decoding and the calling convention."""
