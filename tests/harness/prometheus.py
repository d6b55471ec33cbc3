"""A real Prometheus on loopback, which scrapes a recorder."""

import contextlib
import json
import re
import subprocess
import urllib.parse
import urllib.request

from harness import dotnet
from harness.databases import free_port
from harness.leftovers import eventually

_BIN = dotnet.DEPS / "prometheus" / "bin"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def address_of(recorder):
    return re.search(r"Metrics are at http://(127\.0\.0\.1:\d+)/metrics", "".join(recorder.messages))[1]


def checked_text(recorder):
    """One scrape, which promtool has passed."""
    with _OPENER.open(f"http://{address_of(recorder)}/metrics") as response:
        text = response.read()
    done = subprocess.run([_BIN / "promtool", "check", "metrics"], input=text, capture_output=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return text.decode()


@contextlib.contextmanager
def prometheus(recorder, folder):
    """Gives a function from a query to its values, by the label that is named."""
    address, job = (
        f"127.0.0.1:{free_port()}",
        {"job_name": "dotnet", "static_configs": [{"targets": [address_of(recorder)]}]},
    )
    (folder / "config.json").write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}))
    command = [_BIN / "prometheus", f"--config.file={folder}/config.json", f"--storage.tsdb.path={folder}/data"]

    def query(text, by="process_pid"):
        with _OPENER.open(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}") as response:
            return {it["metric"].get(by): float(it["value"][1]) for it in json.load(response)["data"]["result"]}

    with subprocess.Popen([*command, f"--web.listen-address={address}"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Server is ready to receive web requests" in line for line in server.stderr)
            assert eventually(lambda: query("up", "job") == {"dotnet": 1})
            yield query
        finally:
            server.kill()
