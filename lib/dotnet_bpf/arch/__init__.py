"""What differs between CPU architectures. Other packages import these names, and never an architecture's own."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dotnet_bpf.arch.x86_64 import cfi_rules, convention, derived_rules, instructions, machine, references

__all__ = ["cfi_rules", "convention", "derived_rules", "instructions", "machine", "references"]


def __getattr__(name: str) -> object:
    """Each is loaded on first use, so that a command pays only for its own."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{'aarch64' if os.uname().machine == 'aarch64' else 'x86_64'}.{name}")
