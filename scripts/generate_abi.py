"""Translates the headers of bpf/abi to Python, so that the constants and layouts which both share have one source.

With --check it only lists the files that are stale.
"""

import re
import subprocess
import sys

import cffi

from dotnet_bpf.runtime.coreclr.layouts.structures import Layout
from dotnet_bpf.runtime.coreclr.layouts.versions import constants_for_bpf
from project import ROOT

HEADERS, PACKAGE = ROOT / "bpf" / "abi", ROOT / "lib" / "dotnet_bpf" / "abi"
INTEGERS = """
    typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32;
    typedef unsigned long long u64; typedef int s32; typedef long long s64;"""
LETTERS = {
    "unsigned char": "B",
    "unsigned short": "H",
    "unsigned int": "I",
    "unsigned long long": "Q",
    "int": "i",
    "long long": "q",
}
INCLUDE = re.compile(r'^#include "abi/(.+)"\n', re.MULTILINE)


def class_name(c_name):
    return c_name.title().replace("_", "")


def enum_class(ffi, name, are_flags):
    members = sorted(ffi.typeof(f"enum {name}").relements.items(), key=lambda member: member[1])
    rows = "".join(f"    {member.partition('_')[2]} = {value}\n" for member, value in members)
    return f"class {class_name(name)}({'IntFlag' if are_flags else 'IntEnum'}):\n{rows}"


def struct_class(ffi, name):
    """An array or a nested structure is a field of bytes."""
    struct, rows, letters, end = ffi.typeof(f"struct {name}"), "", "", 0
    for field_name, field in struct.fields:
        size, letter = ffi.sizeof(field.type), LETTERS.get(field.type.cname)
        rows += f"    {field_name}: int = 0\n" if letter else f'    {field_name}: bytes = b""\n'
        letters += "x" * (field.offset - end) + (letter or f"{size}s")
        end = field.offset + size
    letters += "x" * (ffi.sizeof(struct) - end)
    layout = f'{name.upper()} = record_layout({class_name(name)}, "{letters}")'
    return f"class {class_name(name)}(NamedTuple):\n{rows}\n{layout}\n"


def with_includes(header):
    return INCLUDE.sub(lambda include: with_includes(HEADERS / include[1]), header.read_text())


def module_text(header):
    ffi, source = cffi.FFI(), header.read_text()
    ffi.cdef(INTEGERS + "\n" + with_includes(header))
    parts = [
        f'"""Generated from bpf/abi/{header.name}, which has the comments, by `make generate`."""\n',
        "from enum import IntEnum, IntFlag\nfrom typing import NamedTuple\n",
        "from dotnet_bpf.abi.layout import record_layout\n",
        "".join(f"{name} = {value}\n" for name, value in re.findall(r"^#define (\w+) (\w+)", source, re.MULTILINE)),
    ]
    for flags, kind, name in re.findall(r"^(// flags\n)?(enum|struct) (\w+) \{", source, re.MULTILINE):
        parts.append(enum_class(ffi, name, flags) if kind == "enum" else struct_class(ffi, name))
    text = "\n".join(parts)
    for step in (["check", "--fix", "--select", "F401,I"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *step, "--quiet", "--stdin-filename", PACKAGE / f"{header.stem}.py", "-"]
        text = subprocess.run(ruff, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def coreclr_header():
    rows = (f"#define {name} {value}ULL\n" for name, value in constants_for_bpf(Layout()).items())
    return "// Generated from runtime/coreclr/layouts, which has the comments, by `make generate`.\n" + "".join(rows)


def main(only_check):
    stale = []
    files = {PACKAGE / f"{header.stem}.py": module_text(header) for header in sorted(HEADERS.glob("*.h"))}
    for module, text in {**files, HEADERS.parent / "coreclr.h": coreclr_header()}.items():
        if not only_check:
            module.write_text(text)
        elif not module.exists() or module.read_text() != text:
            stale.append(module.name)
    if stale:
        sys.exit(f"Stale: {', '.join(stale)}. Run `make generate`.")


if __name__ == "__main__":
    main("--check" in sys.argv)
