"""Installs the commands where a bcc collection keeps its tools, or removes them again."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from project import ROOT, commands, copy_sources

TOOLS = Path("share/bcc/tools")
PRIVATE = Path("lib/dotnet-bpf")  # under TOOLS

# -I, because root must not import from the current folder, PYTHONPATH or a user's own packages.
LAUNCHER = """\
#!{python} -I
import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(os.path.realpath(__file__)), "{private}"))

from {module} import main

sys.exit(main())
"""


def companions(name, prefix):
    """The files that go with a command: the source of each, by its place under the prefix."""
    zsh_folder = "vendor-completions" if prefix == Path("/usr") else "site-functions"
    return {
        f"{TOOLS}/doc/{name}_example.txt": f"tools/{name}_example.txt",
        f"share/bcc/man/man8/{name}.8": f"man/man8/{name}.8",
        f"share/bash-completion/completions/{name}": f"completions/bash/{name}",
        f"share/zsh/{zsh_folder}/_{name}": f"completions/zsh/_{name}",
    }


def install_library(python, folder):
    """Fills the private folder. An earlier install stays as it is until the new one is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        source, fresh = copy_sources(Path(scratch, "source")), Path(scratch, "fresh")
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--root-user-action=ignore"]
        if subprocess.run([*pip, "--no-warn-conflicts", "--target", fresh, source]).returncode:
            sys.exit("pip failed (see above), so nothing was installed.")
        shutil.rmtree(fresh / "bin")
        shutil.rmtree(folder, ignore_errors=True)
        fresh.rename(folder)


def write(path, content, mode):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


def install(base, options):
    python = shutil.which(options.python) or sys.exit(f"There is no {options.python}. Name a Python with PYTHON=.")
    install_library(python, base / TOOLS / PRIVATE)
    for name, module in commands().items():
        write(base / TOOLS / name, LAUNCHER.format(python=python, private=PRIVATE, module=module).encode(), 0o755)
        for place, source in companions(name, options.prefix).items():
            write(base / place, (ROOT / source).read_bytes(), 0o644)
    print(f"Installed in {base / TOOLS}: {', '.join(commands())}")


def uninstall(base, options):
    for name in commands():
        for place in (TOOLS / name, *companions(name, options.prefix)):
            (base / place).unlink(missing_ok=True)
    if (base / TOOLS / PRIVATE).exists():
        shutil.rmtree(base / TOOLS / PRIVATE)


def main():
    actions = {"install": install, "uninstall": uninstall}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("--prefix", type=Path, required=True)
    parser.add_argument("--destdir", default="")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    os.umask(0o022)
    try:
        actions[options.action](Path(options.destdir + os.path.abspath(options.prefix)).absolute(), options)
    except PermissionError as error:
        sys.exit(f"{error.filename}: {error.strerror}. Run make with sudo, or choose another PREFIX.")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
