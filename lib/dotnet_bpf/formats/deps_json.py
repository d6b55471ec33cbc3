"""An application's .deps.json, in which the SDK lists where each of its assemblies came from."""

from __future__ import annotations

import json

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.source import Source
from dotnet_bpf.formats.text import decode_text

MAX_BYTES = 8 << 20
# A "reference" is a bare dll, which may be either.
_IS_PROJECT = {"project": True, "package": False, "runtimepack": False}


def project_assemblies(source: Source) -> dict[str, bool]:
    """For each assembly's name, whether it was built with the application, or came from a package."""
    if len(source) > MAX_BYTES:
        raise FormatError(f"it is larger than {MAX_BYTES >> 20} MiB")
    found: dict[str, bool] = {}
    try:
        document = json.loads(decode_text(source[: len(source)]).text)
        for target in document.get("targets", {}).values():
            for library, assets in target.items():
                is_project = _IS_PROJECT.get(document["libraries"][library]["type"].lower())
                for path in (*assets.get("runtime", ()), *assets.get("runtimeTargets", ())):
                    name, _, suffix = path.rpartition("/")[2].rpartition(".")
                    if is_project is not None and suffix.lower() in ("dll", "exe"):
                        found[name] = is_project or found.get(name, False)
    except (ValueError, RecursionError):
        raise FormatError("it is not JSON") from None
    except (LookupError, TypeError, AttributeError):
        raise FormatError("it does not list its libraries as the SDK does") from None
    return found
