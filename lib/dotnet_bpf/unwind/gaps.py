"""The known reasons why a target's stacks may not be whole."""

from __future__ import annotations

import os

from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.targets.target import Target


def why_stacks_may_skip_callers(target: Target) -> list[Diagnostic]:
    names = {os.path.basename(row.path) for row in target.space.mappings() if row.executable}
    reasons = []
    if any(name.endswith(".r2r.dll") for name in names):
        reasons.append("a composite image has no unwind table here, so a method of it with no frame hides its caller")
    is_coreclr = target.runtime is not None and target.runtime.family is Family.CORECLR
    if is_coreclr and not (target.clr and (target.process.memory.is_permitted or not target.process.alive)):
        reasons.append(
            f"the structures of {target.runtime} cannot be read, so a JIT method with no frame hides its caller"
        )
    return [Diagnostic(WarningCode.UNWIND_INCOMPLETE, reason) for reason in reasons]
