"""A target in its own user, PID and mount namespaces, on a read-only root that has none of the host's paths to it."""

import psutil

from harness import dotnet
from harness.programs import Target

_SCRIPT = """
set -e
root=$1 runtime=$2 app=$3
shift 3
mount -t tmpfs tmpfs "$root"
cd "$root"
mkdir app dotnet old proc scratch tmp
for name in bin dev etc lib lib64 sbin usr; do
    if [ -L /$name ]; then cp -P /$name .; elif [ -d /$name ]; then mkdir $name; mount --rbind /$name $name; fi
done
mount --bind "$runtime" dotnet
mount -t proc proc proc
for name in app $WRITABLE; do mount -t tmpfs tmpfs $name; done
cp "$app"/*.dll "$app"/*.json app
PATH=$PATH:/sbin:/usr/sbin pivot_root . old
umount -l /old
mount -o remount,ro,bind /
exec "$@"
"""


class Container(Target):
    """`inner_pid` is the host's PID of the runtime, which sees itself as 1. `writable` are its writable folders."""

    def __init__(self, root, source, version="10.0", writable="tmp scratch", **variables):
        dll, runtime = dotnet.compile_csharp(source), dotnet.dotnet_root(version)
        command = dotnet.dotnet_command(dll, version)
        command = [part.replace(str(dll.parent), "/app").replace(str(runtime), "/dotnet") for part in command]
        unshare = ["unshare", "--map-root-user", "--pid", "--mount", "--fork"]
        script = ["sh", "-c", _SCRIPT, "sh", root, runtime, dll.parent]
        environment = dotnet.environment(**{"TMPDIR": "", "WRITABLE": writable, **variables})
        super().__init__([*unshare, *script, *command], environment)
        self.inner_pid = psutil.Process(self.pid).children()[0].pid
        self.root = f"/proc/{self.inner_pid}/root"
