"""Profile and probe a running .NET process by method name. All that is not in `__all__` is private."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dotnet_bpf.api import Attachment, DotnetProcess, compile_bpf, open_process
    from dotnet_bpf.errors import Error
    from dotnet_bpf.model import Body, Frame, Profile

__version__ = "0.1.0"
__all__ = ["Attachment", "Body", "DotnetProcess", "Error", "Frame", "Profile", "compile_bpf", "open_process"]


def __getattr__(name: str) -> object:
    """The API is loaded on first use, so that the commands do not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("dotnet_bpf.api"), name)
