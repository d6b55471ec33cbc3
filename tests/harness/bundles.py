"""Self-contained single-file applications, put together from the SDK's host and the shared framework."""

import functools
import json
import shutil
import struct
import zlib

from harness import dotnet

MARKER = bytes.fromhex("8b1202b96a612038727b930214d7a03213f5b9e6efae3318ee3b2dce24b36aae")
NAME_PLACEHOLDER = b"c3ab8ff13720e8ad9047dd39466b3c8974e592c2fa383d4a3960714caef0c4f2"
_KINDS = {".dll": 1, ".deps.json": 3, ".runtimeconfig.json": 4}
_NEEDED = ("System.Private.CoreLib", "System.Runtime", "System.Console", "System.Threading", "System.Collections")
_NEEDED += ("System.Linq", "System.Memory", "System.Text.Encoding", "System.Reflection", "Microsoft.Win32.Primitives")
_NEEDED += ("System.Diagnostics.Process", "System.ComponentModel")


def bundle(host, files, compressed=False, alignment=64):
    """The host with these files appended, and its marker pointing at their manifest."""
    data, entries, places = bytearray(host), b"", {}
    for name, content in files.items():
        kind = next(kind for suffix, kind in _KINDS.items() if name.endswith(suffix))
        packed = zlib.compress(content, 1)[2:-4] if compressed and kind == 1 else b""
        data += bytes(-len(data) % alignment)
        places[kind] = len(data), len(content)
        entries += struct.pack("<qqqBB", len(data), len(content), len(packed), kind, len(name)) + name.encode()
        data += packed or content
    struct.pack_into("<q", data, data.index(MARKER) - 8, len(data))
    data += struct.pack("<IIiB12s", 6, 0, len(files), 12, b"bundle-of-us")
    return bytes(data + struct.pack("<qqqqQ", *places.get(3, (0, 0)), *places.get(4, (0, 0)), 0) + entries)


def host_for(template, entry):
    """The bytes of a host that runs this assembly."""
    return template.read_bytes().replace(NAME_PLACEHOLDER, entry.name.encode().ljust(len(NAME_PLACEHOLDER), b"\0"), 1)


@functools.cache
def single_file(source, compressed=False):
    """A program of tests/targets as one executable for .NET 10, with the commonly used part of the framework."""
    dll = dotnet.compile_csharp(source)
    path = dll.parent / ("single-compressed" if compressed else "single") / dll.stem
    if not path.exists():
        with dotnet.publishing(path.parent) as folder:
            folder.mkdir()
            shutil.copy(dll.with_suffix(".pdb"), folder)
            publish_single_file(folder, [dll], compressed=compressed)
    return path


def publish_single_file(folder, projects, packages=(), compressed=False):
    """The first of the projects' dlls is the entry assembly."""
    entry, framework = projects[0], dotnet.framework_folder("10.0")
    runtime = [dll for dll in sorted(framework.glob("*.dll")) if dll.name.startswith(_NEEDED)]
    kinds = {"project": projects, "package": packages, "runtimepack": runtime}
    files = {dll.name: dll.read_bytes() for dlls in kinds.values() for dll in dlls}
    files[f"{entry.stem}.deps.json"] = dependencies(**{kind: [it.stem for it in dlls] for kind, dlls in kinds.items()})
    included = [{"name": dotnet.CORE, "version": framework.name}]
    files[f"{entry.stem}.runtimeconfig.json"] = json.dumps(
        {"runtimeOptions": {"includedFrameworks": included}}
    ).encode()
    host = max(dotnet.dotnet_root("10.0").glob("packs/*.Host.*/*/runtimes/*/native/singlefilehost"))
    (path := folder / entry.stem).write_bytes(bundle(host_for(host, entry), files, compressed))
    path.chmod(0o755)
    return path


def rehosted(dll, runtime, seen_at, links):
    """A folder in which another build of the runtime runs a program. Its only host must hold the core library.

    `seen_at` is where the program finds the folder `runtime`, and `links` has such a folder for each further assembly.
    """
    app, core = dll.parent / runtime.parent.name, "System.Private.CoreLib.dll"
    if not app.exists():
        settings = {"runtimeOptions": {"includedFrameworks": [{"name": dotnet.CORE, "version": "10.0.0"}]}}
        files = {core: (runtime / core).read_bytes(), f"{dll.stem}.runtimeconfig.json": json.dumps(settings).encode()}
        with dotnet.publishing(app) as folder:
            folder.mkdir()
            host = host_for(runtime / "singlefilehost", dll)
            (folder / dll.stem).write_bytes(bundle(host, files, alignment=1 << 16))  # arm64's code counts in pages
            (folder / dll.stem).chmod(0o755)
            for path in dll, dll.with_suffix(".pdb"):
                shutil.copy(path, folder)
            for name, home in (links | {path.name: seen_at for path in runtime.glob("*.dll")}).items():
                if name != core:
                    (folder / name).symlink_to(f"{home}/{name}")
    return app


def dependencies(**assemblies):
    """A .deps.json. Each keyword is a type of library, such as `project` or `package`, with its assemblies' names."""
    target = ".NETCoreApp,Version=v10.0/linux-x64"
    assets = {f"{kind}/1.0.0": {"runtime": {f"{name}.dll": {} for name in names}} for kind, names in assemblies.items()}
    libraries = {f"{kind}/1.0.0": {"type": kind, "serviceable": False, "sha512": ""} for kind in assemblies}
    return json.dumps({"runtimeTarget": {"name": target}, "targets": {target: assets}, "libraries": libraries}).encode()
