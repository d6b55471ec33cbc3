"""What differs between CPU architectures. Other packages import these names, and never an architecture's own."""

from dotnet_bpf.arch.x86_64 import convention, derived_rules, instructions, machine, references

__all__ = ["convention", "derived_rules", "instructions", "machine", "references"]
