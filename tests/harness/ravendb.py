"""RavenDB, a large server that we did not write. It calls its makers' hosts, so it gets a network of its own."""

import json
import subprocess
import sys

from harness import dotnet
from harness.programs import Target

_URL = "http://127.0.0.1:8080"
_OPTIONS = [
    *("--non-interactive", "--Setup.Mode=None", f"--ServerUrl={_URL}", "--License.DisableAutoUpdate=true"),
    *("--License.DisableAutoUpdateFromApi=true", "--License.DisableLicenseSupportCheck=true"),
    "--Updates.BackgroundChecks.Disable=true",
]
_CLIENT = """
import http.client, itertools, json, sys, time
server = http.client.HTTPConnection("127.0.0.1", 8080)
def ask(method, path, body=None):
    server.request(method, path, body and json.dumps(body))
    answer = server.getresponse()
    assert answer.status < 300, answer.read()
    answer.read()
if sys.argv[1] == "create":
    ask("PUT", "/admin/databases?name=t&replicationFactor=1", {"DatabaseName": "t"})
    sys.exit()
end = time.monotonic() + float(sys.argv[1])
for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
    ask("PUT", f"/databases/t/docs?id=orders/{number % 2000}", {"Number": number, "Note": "x" * 500})
    if sys.argv[3:]:
        script = "for (var i = 0; i < 2000; i++) this.Number = (this.Number * 31 + i) % 997"
        ask("PATCH", f"/databases/t/docs?id=orders/{number % 2000}", {"Patch": {"Script": script, "Values": {}}})
    for _ in range(3):
        ask("GET", f"/databases/t/docs?id=orders/{number % 2000}")
    time.sleep(float(sys.argv[2]))
"""


class RavenDB(Target):
    """A server with one database."""

    def __init__(self, folder, version="10.0"):
        home = dotnet.DEPS / ("ravendb" if version == "10.0" else "ravendb-6")
        config = json.loads((home / "Raven.Server.runtimeconfig.json").read_text())
        for framework in config["runtimeOptions"]["frameworks"]:
            framework["version"] = dotnet.framework_folder(version, framework["name"]).name
        (folder / "server.runtimeconfig.json").write_text(json.dumps(config))
        host = [dotnet.dotnet_root(version) / "dotnet", "exec", "--runtimeconfig", folder / "server.runtimeconfig.json"]
        command = [
            *host,
            home / "Raven.Server.dll",
            *_OPTIONS,
            f"--DataDir={folder}/data",
            f"--Logs.Path={folder}/logs",
        ]
        super().__init__(
            ["unshare", "--net", "sh", "-c", 'ip link set lo up && echo ready && exec "$@"', "-", *command]
        )
        while "Server started" not in self.read():
            pass
        assert self._client("create").wait() == 0

    def load(self, seconds, pause=0.005):
        """Starts a client that writes and reads documents."""
        return self._client(seconds, pause)

    def patch(self, seconds):
        """Starts a client that also has a script change each document."""
        return self._client(seconds, 0.005, "patch")

    def _client(self, *arguments):
        return subprocess.Popen(
            ["nsenter", f"--net=/proc/{self.pid}/ns/net", sys.executable, "-c", _CLIENT, *map(str, arguments)]
        )
