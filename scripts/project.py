"""What the scripts know of the checkout."""

import configparser
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def commands():
    """Each command's module, by the command's name."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    rows = config["options.entry_points"]["console_scripts"].strip().splitlines()
    return {name: target.removesuffix(":main") for name, target in (row.split(" = ") for row in rows)}
