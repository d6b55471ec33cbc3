"""The client libraries whose calls and pools can be read. Each is a `Driver`, in a file of its own."""

from __future__ import annotations

import re

from dotnet_bpf.runtime.libraries.drivers.http_client import HTTP_CLIENT
from dotnet_bpf.runtime.libraries.drivers.mysql_connector import MYSQL_CONNECTOR
from dotnet_bpf.runtime.libraries.drivers.npgsql import NPGSQL
from dotnet_bpf.runtime.libraries.drivers.sql_client import SQL_CLIENT

DRIVERS = NPGSQL, MYSQL_CONNECTOR, SQL_CLIENT, HTTP_CLIENT
# By the number that the kernel knows each by.
RECIPES = dict(enumerate(((driver, recipe) for driver in DRIVERS for recipe in driver.recipes), 1))


def recipe_number(machine: str) -> int:
    """That of a state machine's type, or 0."""
    fits = (
        n
        for n, (driver, it) in RECIPES.items()
        if machine.startswith(driver.assembly) and re.search(it.machine, machine)
    )
    return next(fits, 0)
