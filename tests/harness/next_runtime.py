""".NET 10 under the number 11, for which there is no table, with its descriptor as it is or rewritten."""

import json
import re
import shutil

from harness import dotnet


def as_it_is(descriptor):
    return descriptor


def as_net11_writes_it(descriptor):
    """With the versions, the names and the further members of datadescriptor.inc in .NET 11, at the offsets of 10."""
    types = descriptor["types"]
    types["Module"]["SimpleName"] = types["Module"].pop("Path") - 8
    types["Thread"]["ExposedObject"] = [types["Thread"].pop("GCHandle")[0], "ObjectHandle"]
    types["FieldDesc"] = {"!": 16, "MTOfEnclosingClass": 0, "DWord1": 8, "DWord2": 12}
    types["NativeCodeVersionNode"]["OptimizationTier"] = 36
    return descriptor | {"version": 2, "contracts": dict.fromkeys(descriptor["contracts"], "c1")}


def with_unknown_versions(descriptor):
    return descriptor | {"version": 2, "contracts": dict.fromkeys(descriptor["contracts"], "c7")}


def with_unknown_types(descriptor):
    """Its code can be found, and not named."""
    descriptor = as_net11_writes_it(descriptor)
    descriptor["contracts"]["RuntimeTypeSystem"] = "c7"
    return descriptor


def rewritten(text, change):
    """It keeps its length, for which the types of the stress log make room."""
    descriptor = json.loads(text)
    descriptor["types"] = {name: members for name, members in descriptor["types"].items() if "Stress" not in name}
    changed = json.dumps(change(descriptor), separators=(",", ":")).encode().ljust(len(text))
    assert len(changed) == len(text)
    return changed


def command_for(change):
    """What takes the place of `dotnet.dotnet_command`."""
    real, root = dotnet.dotnet_root("10.0"), dotnet.BUILD / f"net11-{change.__name__}"
    if not root.exists():
        with dotnet.publishing(root) as folder:
            _install(real, folder, change)

    def command(dll, version="10.0", *arguments, web=False):
        assert version == "10.0"
        options = ["--runtimeconfig", root / ("web.json" if web else "core.json"), dll, *arguments]
        return [str(part) for part in (root / "dotnet", "exec", *options)]

    return command


def _install(real, root, change):
    core, web = (root / "shared" / name / "11.0.0" for name in (dotnet.CORE, dotnet.WEB))
    shutil.copytree(real / "host", root / "host")
    shutil.copy(real / "dotnet", root)
    shutil.copytree(dotnet.framework_folder("10.0"), core)
    shutil.copytree(dotnet.framework_folder("10.0", dotnet.WEB), web)
    needs = {root / "core.json": dotnet.CORE, root / "web.json": dotnet.WEB}
    for path, name in (needs | {web / f"{dotnet.WEB}.runtimeconfig.json": dotnet.CORE}).items():
        path.write_text(json.dumps({"runtimeOptions": {"framework": {"name": name, "version": "11.0.0"}}}))
    library = (core / "libcoreclr.so").read_bytes()
    text = re.search(rb'\{"version":0,"baseline"[^\0]*', library)[0]
    (core / "libcoreclr.so").write_bytes(library.replace(text, rewritten(text, change)))
