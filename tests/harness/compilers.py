"""Two programs that we did not write: bicep, in C#, and the language server fsautocomplete, in F#.

Each gets a network of its own, so that it can call nobody.
"""

import json
import subprocess

from harness import dotnet

OFFLINE = ["unshare", "--net"]
_RESOURCE = """
param name{0} string = 'store{0}'
var tags{0} = union({{ team: 'shop' }}, {{ number: string({0}) }})
resource store{0} 'Microsoft.Storage/storageAccounts@2022-09-01' = {{
  name: '${{name{0}}}${{uniqueString(resourceGroup().id)}}'
  location: 'westeurope'
  kind: 'StorageV2'
  sku: {{ name: 'Standard_LRS' }}
  tags: tags{0}
}}
"""


def bicep_build(folder, resources):
    """The command that compiles a template with so many resources."""
    (folder / "main.bicep").write_text("".join(map(_RESOURCE.format, range(resources))))
    limits = {rule: {"level": "off"} for rule in ("max-params", "max-variables")}
    (folder / "bicepconfig.json").write_text(json.dumps({"analyzers": {"core": {"rules": limits}}}))
    program = dotnet.DEPS / "bicep" / "libexec" / "bicep" / "bicep.dll"
    return [*OFFLINE, dotnet.dotnet_root("8.0") / "dotnet", program, "build", "--no-restore", folder / "main.bicep"]


class FsAutoComplete:
    """The server, with one script open."""

    def __init__(self, folder):
        root = dotnet.dotnet_root("10.0")
        program = dotnet.DEPS / "fsautocomplete" / "libexec" / "fsautocomplete" / "fsautocomplete.dll"
        environment = dotnet.environment(DOTNET_ROOT=str(root), DOTNET_HOST_PATH=str(root / "dotnet"), HOME=str(folder))
        self._popen = subprocess.Popen(
            [*OFFLINE, root / "dotnet", program],
            cwd=folder,
            env=environment | {"PATH": f"{root}:{environment['PATH']}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.pid, self._number = self._popen.pid, 0
        self._text = "".join(f"let add{n} (x: int) = List.sum [ x; {n} ] |> string\n" for n in range(150))
        (script := folder / "script.fsx").write_text(self._text)
        self._document = {"uri": script.as_uri()}
        self._ask("initialize", processId=None, rootUri=folder.as_uri(), capabilities={}, initializationOptions={})
        self._send(method="initialized", params={})
        opened = {**self._document, "languageId": "fsharp", "version": 0, "text": self._text}
        self._send(method="textDocument/didOpen", params={"textDocument": opened})

    def edit(self):
        """Changes the script, and asks what an editor asks then."""
        change = {"text": f"{self._text}let last = add1 {self._number}\n"}
        document = {**self._document, "version": self._number}
        self._send(method="textDocument/didChange", params={"textDocument": document, "contentChanges": [change]})
        for method in ("hover", "completion", "documentHighlight"):
            self._ask(f"textDocument/{method}", textDocument=self._document, position={"line": 9, "character": 26})
        for method in ("semanticTokens/full", "documentSymbol", "foldingRange"):
            self._ask(f"textDocument/{method}", textDocument=self._document)

    def _ask(self, method, **params):
        self._number += 1
        self._send(id=self._number, method=method, params=params)
        while True:
            headers = dict(line.strip().split(b": ") for line in iter(self._popen.stdout.readline, b"\r\n"))
            message = json.loads(self._popen.stdout.read(int(headers[b"Content-Length"])))
            if "method" not in message:
                assert "error" not in message, message
                return
            if "id" in message:
                self._send(id=message["id"], result=None)

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._popen.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._popen.stdin.flush()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._popen:
            self._popen.kill()
