"""What the scripts know of the checkout."""

import configparser
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ["README.md", "pyproject.toml", "setup.cfg", "setup.py", "bpf", "lib"]


def copy_sources(folder):
    """What a wheel is built from. A build in the checkout would pick up what earlier builds left there."""
    folder.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


def commands():
    """Each command's module, by the command's name."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    rows = config["options.entry_points"]["console_scripts"].strip().splitlines()
    return {name: target.removesuffix(":main") for name, target in (row.split(" = ") for row in rows)}
