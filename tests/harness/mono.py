"""The programs of tests/targets, built for the distribution's Mono."""

import functools
import hashlib
import shutil
import subprocess

import pytest

from harness import dotnet
from harness.programs import Target


@functools.cache
def compile_for_mono(source, *aot_options):
    """With options, such as `--aot`, an AOT image is made beside the assembly, and Mono loads it unasked."""
    if not shutil.which("mcs"):
        pytest.skip("Mono is not installed; run `sudo make test`")
    source = dotnet.TARGETS / source
    digest = hashlib.sha1(source.read_bytes() + repr(aot_options).encode()).hexdigest()[:10]
    assembly = dotnet.BUILD / f"{source.stem}-mono-{digest}" / f"{source.stem}.exe"
    if not assembly.exists():
        with dotnet.publishing(assembly.parent) as folder:
            folder.mkdir()
            subprocess.run(["mcs", "-optimize+", "-unsafe", f"-out:{assembly.name}", source], check=True, cwd=folder)
            if aot_options:
                subprocess.run(["mono", *aot_options, assembly.name], check=True, cwd=folder)
    return assembly


def start_mono(assembly, *switches, **variables):
    return Target(["mono", *switches, assembly], dotnet.environment(**variables))
