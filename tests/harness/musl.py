"""The programs of tests/targets on .NET 10 for musl, in a root that holds nothing of glibc."""

from harness import dotnet
from harness.bundles import rehosted

ROOT = dotnet.DEPS / "musl"
LIBC = ROOT / "lib/ld-musl-x86_64.so.1"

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
    web_framework = dotnet.framework_folder(version, dotnet.WEB)
    links = {path.name: "/aspnetcore" for path in web_framework.glob("*.dll") if web}
    app = rehosted(dll, ROOT / "dotnet", "/dotnet", links)
    enter = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", ROOT, app, web_framework]
    return [str(part) for part in (*enter, f"/app/{dll.stem}", *arguments)]
