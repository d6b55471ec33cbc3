"""Installs one known build of micromamba through py-rattler. Usage: fetch_micromamba.py CHANNEL PREFIX"""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve

BUILD = "micromamba ==2.9.0 0"
SHA256 = "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"


async def fetch(channel, prefix):
    cache = Path(__file__).with_name("cache")
    records = await solve([channel], [BUILD], gateway=Gateway(cache), virtual_packages=VirtualPackage.detect())
    # The client checks the download against its record, and this checks the record.
    if [record.sha256.hex() for record in records] != [SHA256]:
        sys.exit(f"{channel}'s {BUILD} does not have the expected checksum. Put a micromamba on the PATH instead.")
    await install(records, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
