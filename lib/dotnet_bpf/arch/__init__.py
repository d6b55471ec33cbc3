"""What differs between CPU architectures. Other packages import these names, and never an architecture's own."""

import os
from typing import TYPE_CHECKING

if not TYPE_CHECKING and os.uname().machine == "aarch64":
    from dotnet_bpf.arch.aarch64 import cfi_rules, convention, derived_rules, instructions, machine, references
else:
    from dotnet_bpf.arch.x86_64 import cfi_rules, convention, derived_rules, instructions, machine, references

__all__ = ["cfi_rules", "convention", "derived_rules", "instructions", "machine", "references"]
