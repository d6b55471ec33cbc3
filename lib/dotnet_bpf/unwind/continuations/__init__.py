"""What bpf/unwind/continuations.h must know of a program to follow its chains of async calls."""
