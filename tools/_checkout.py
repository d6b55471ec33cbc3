"""Runs a command from this checkout: in its .venv if there is one, else with the Python at hand."""

import configparser
import importlib
import importlib.util
import os
import re
import sys

ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def launch(name):
    installed = os.path.join(ROOT, ".venv", "bin", name)
    if os.access(installed, os.X_OK):
        os.execv(installed, [installed, *sys.argv[1:]])
    config = configparser.ConfigParser()
    config.read(os.path.join(ROOT, "setup.cfg"))
    missing = _missing_dependencies(config)
    if missing:
        sys.exit(f"{name}: this Python lacks {', '.join(missing)}. Run: sudo make -C {ROOT} venv")
    _import_package("dotnet_bpf", "lib/dotnet_bpf").bpf = _import_package("dotnet_bpf.bpf", "bpf")
    module = re.search(rf"{name} = (.*):main", config["options.entry_points"]["console_scripts"])[1]
    sys.exit(importlib.import_module(module).main())


def _missing_dependencies(config):
    """The commands import them late, and to fail then would cost the whole run."""
    from importlib import metadata

    rows = config["options"]["install_requires"].strip().splitlines()
    names = (re.match(r"[\w-]+", row)[0] for row in rows if ";" not in row)
    return [name for name in names if not any(metadata.distributions(name=name))]


def _import_package(name, folder):
    spec = importlib.util.spec_from_file_location(name, os.path.join(ROOT, folder, "__init__.py"))
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
