"""The service of tests/targets/Calling.cs, with the servers that it calls."""

import contextlib
import json
import shutil
import tempfile
import urllib.error
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from harness import databases, dotnet
from harness.programs import Target
from harness.tds import mock_sql_server

DRIVERS = {"8.0": dotnet.DEPS / "ravendb-6", "10.0": dotnet.DEPS / "ravendb"}
_LINKED = "Npgsql.dll", "MySqlConnector.dll"
_SQL_CLIENT = "Microsoft.Data.SqlClient.*.dll", "runtimes/unix/lib/*/Microsoft.Data.SqlClient.dll"
_SQL_CLIENT += "Microsoft.SqlServer.Server.dll", "System.Configuration.*.dll", "Microsoft.Identity*.dll"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def command(version, *arguments, debug=False):
    references = [f"-r:{dll}" for dll in (DRIVERS["8.0"] / name for name in _LINKED)]
    built = dotnet.compile_csharp("Calling.cs", *references, *(["-o-"] if debug else []), web=True)
    folder = built.parent / version
    if not folder.exists():
        with dotnet.publishing(folder) as unfinished:
            unfinished.mkdir()
            wanted = (*_LINKED, *_SQL_CLIENT)
            for file in (
                built,
                built.with_suffix(".pdb"),
                *(it for name in wanted for it in DRIVERS[version].glob(name)),
            ):
                shutil.copy(file, unfinished)
    return dotnet.dotnet_command(folder / built.name, version, *arguments, web=True)


@contextlib.contextmanager
def downstream():
    """Gives the variables that tell a service of it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Target(command("10.0", "downstream", *databases.certificate(folder))) as server,
    ):
        yield json.loads(server.ask("addresses"))


@contextlib.contextmanager
def servers():
    """Gives the variables that tell a service of them."""
    with contextlib.ExitStack() as running, ThreadPoolExecutor() as pool:
        postgresql, mysql, others = pool.map(
            running.enter_context, (databases.postgresql(), databases.mysql(), downstream())
        )
        yield others | {
            "POSTGRESQL": postgresql,
            "MYSQL": mysql,
            "SQL_SERVER": running.enter_context(mock_sql_server()),
        }


class Service(Target):
    def __init__(self, variables, version="10.0", mode="service", *, debug=False):
        super().__init__(command(version, mode, debug=debug), dotnet.environment(**variables))
        self.address = self.ask("address")

    def get(self, path, timeout=60):
        """The status."""
        try:
            with _OPENER.open(self.address + path, timeout=timeout) as response:
                response.read()
                return response.status
        except urllib.error.HTTPError as error:
            with error:
                return error.code

    def get_all(self, paths, clients=4):
        with ThreadPoolExecutor(clients) as pool:
            failed = [pair for pair in zip(paths, pool.map(self.get, paths), strict=True) if pair[1] != 200]
        assert not failed, failed

    def take_records(self):
        """Its own account of each call since the last time."""
        return json.loads(self.ask("records"))


def calls_of(report, route):
    """By text."""
    return {call["text"]: call for each in report["routes"] if each["route"] == route for call in each["calls"]}


def compare(report, records):
    """Sets the waterfall of each request beside the service's own account of it.

    It gives the calls that have the right text, method and request, each with its record, then the records that
    have no such call, and the calls that are under a request which did not make them.
    """
    right, missed, wrong = [], [], []
    by_path = {each["path"]: each["calls"] for each in report["slow_requests"]}
    own = defaultdict(list)
    for record in records:
        own[record["Path"]].append(record)
    for path in own.keys() | by_path.keys():
        calls = [each for each in by_path.get(path, ()) if not _is_drivers_own(each["text"])]
        for record in own[path]:
            call = next((each for each in calls if each["text"].lower() == record["Text"].lower()), None)
            if call:
                calls.remove(call)
            if call and call["method"] in (f"Calling.{owner}::{record['Method']}" for owner in ("Sql", "Http")):
                right.append((call, record))
            else:
                missed.append((call, record))
        wrong += [(path, each) for each in calls]
    return right, missed, wrong


def _is_drivers_own(text):
    return (
        text.startswith("[")
        or text == "BEGIN"
        or text.upper().startswith(("KILL QUERY", "SELECT SLEEP(0) INTO", "DO SLEEP"))
    )
