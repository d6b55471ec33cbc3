"""The C programs of bpf/programs, and their variants."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.arch import machine
from dotnet_bpf.kernel.bpf import routines

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_SWITCH = re.compile(r"\bWITH_[A-Z_]+\b")


class Variant(NamedTuple):
    """A program, and those of its switches that are on. A switch is any macro that starts with WITH_.

    Nothing else may vary at compile time, so that `all_variants` really is all that the kernel can be given.
    """

    program: str
    switches: frozenset[str] = frozenset()
    cpu: str = machine.NAME  # any bcc compiles for any

    @classmethod
    def of(cls, program: str, **switches: bool) -> Variant:
        return cls(program, frozenset(name for name, on in switches.items() if on))

    def text(self) -> str:
        return joined_text([self])

    def __str__(self) -> str:
        return " ".join([f"{self.program}.c", *sorted(self.switches)])


def joined_text(variants: Sequence[Variant]) -> str:
    """One whole file of C."""
    source = source_text(*(f"programs/{variant.program}.c" for variant in variants), cpu=variants[0].cpu)
    known, chosen = _switches(source), {name for variant in variants for name in variant.switches}
    assert chosen <= set(known), f"there are only the switches {known}"
    return "".join(f"#define {name} {name in chosen:d}\n" for name in known) + routines.declarations(source) + source


def all_variants() -> Iterator[Variant]:
    for path in sorted((source_folder() / "programs").glob("*.c")):
        known = _switches(source_text(f"programs/{path.name}"))
        for count in range(len(known) + 1):
            yield from (Variant(path.stem, frozenset(chosen)) for chosen in itertools.combinations(known, count))


def source_folder() -> Path:
    """bpf/ lies inside an installed package, and beside lib/ in a checkout."""
    package = Path(cache.__file__).resolve().parent
    return package / "bpf" if (package / "bpf").is_dir() else package.parents[1] / "bpf"


def source_text(*files: str, cpu: str = machine.NAME) -> str:
    """The files with each header pasted in once, since bcc rewrites the calls on maps only in the main file."""
    folder, pasted = source_folder(), set()

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        source = (folder / re.sub("^arch/", f"arch/{cpu}/", name)).read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda include: paste(include[1]), source)

    return "".join(map(paste, files))


def _switches(source: str) -> list[str]:
    return sorted(set(_SWITCH.findall(source)))
