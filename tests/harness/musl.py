"""The programs of tests/targets on .NET 10 for musl, in a root that holds nothing of glibc."""

import json
import shutil

from harness import dotnet
from harness.bundles import bundle, host_for

ROOT = dotnet.DEPS / "musl"
LIBC = ROOT / "lib/ld-musl-x86_64.so.1"

_CORE_LIBRARY = "System.Private.CoreLib.dll"
_ENTER = """
set -e
root=$1 app=$2 web=$3
shift 3
mount --bind "$root" "$root"
cd "$root"
for name in dev proc sys; do mount --rbind /$name $name; done
mount --bind "$app" app
mount --bind "$web" aspnetcore
mount -t tmpfs tmpfs tmp
PATH=$PATH:/sbin:/usr/sbin pivot_root . old
cd /app
exec "$@"
"""


def dotnet_command(dll, version="10.0", *arguments, web=False):
    """As `dotnet.dotnet_command`. ASP.NET Core has no native code, so the one for glibc serves."""
    assert version == "10.0"
    app, web_framework = dll.parent / "musl", dotnet.framework_folder(version, dotnet.WEB)
    if not app.exists():
        with dotnet.publishing(app) as folder:
            folder.mkdir()
            _publish(folder, dll, web_framework.glob("*.dll") if web else ())
    enter = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", ROOT, app, web_framework]
    return [str(part) for part in (*enter, f"/app/{dll.stem}", *arguments)]


def _publish(folder, dll, web_assemblies):
    """The only host to be had is that for a single file, which must hold the core library."""
    runtime = ROOT / "dotnet"
    settings = {"runtimeOptions": {"includedFrameworks": [{"name": dotnet.CORE, "version": "10.0.0"}]}}
    files = {_CORE_LIBRARY: (runtime / _CORE_LIBRARY).read_bytes()}
    files[f"{dll.stem}.runtimeconfig.json"] = json.dumps(settings).encode()
    (folder / dll.stem).write_bytes(bundle(host_for(runtime / "singlefilehost", dll), files))
    (folder / dll.stem).chmod(0o755)
    for path in dll, dll.with_suffix(".pdb"):
        shutil.copy(path, folder)
    places = {path.name: "aspnetcore" for path in web_assemblies} | {
        path.name: "dotnet" for path in runtime.glob("*.dll")
    }
    for name in places.keys() - files.keys():
        (folder / name).symlink_to(f"/{places[name]}/{name}")
