"""Builds, in dist/, a wheel and a tarball that has its own Python and runs from any folder."""

import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from dotnet_bpf import __version__
from install_deps import create_environment
from project import ROOT, commands, copy_sources

DIST = ROOT / "dist"
TARBALL = DIST / f"dotnet-bpf-{__version__}-linux-{platform.machine()}.tar.gz"
PYTHON = "3.13"
# Its libraries look for their settings here. That must be a place that only root can write, and not where it was built.
USUAL_PLACE = "/opt/dotnet-bpf/python"
OLDEST_GLIBC = 28
NEEDLESS = """
    conda-meta include man share sbin etc *-conda-linux-gnu compiler_compat lib/pkgconfig lib/cmake lib/*.a lib/*.sh
    lib/tcl* lib/tk* lib/itcl* lib/tdbc* lib/thread* lib/sqlite* lib/terminfo lib/icu lib/libtcl* lib/libtk* lib/libicu*
    lib/libsqlite* lib/libreadline* lib/libhistory* lib/lib{n,}curses* lib/lib{tinfo,form,menu,panel}* lib/libpython*
    lib/lib{gomp,itm,quadmath,atomic}* lib/python*/{config-*,ensurepip,idlelib,tkinter,turtledemo,pydoc_data,test}
    lib/python*/lib-dynload/{_test,_tkinter,_sqlite,_curses,readline,xx}*
    lib/python*/site-packages/{bin,pip*,numpy/*/tests,numpy/tests,numpy/_core/include,capstone/{include,lib/*.a}}
"""
# -I, because root must not import from the current folder, PYTHONPATH or a user's own packages.
LAUNCHER = """\
#!/bin/sh
here=$(readlink -f "$0")
top=${{here%/*/*}}
for SSL_CERT_FILE in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \\
    "$top/python/ssl/cacert.pem"; do
    [ -f "$SSL_CERT_FILE" ] && export SSL_CERT_FILE && break
done
exec "$top/python/bin/python{python}" -I "$top/libexec/{name}" "$@"
"""
SCRIPT = """\
import sys

from {module} import main

sys.argv[0] = sys.argv[0].replace("/libexec/{name}", "/bin/{name}")
sys.exit(main())
"""


def build_wheel(scratch):
    for old in DIST.glob("*.whl"):
        old.unlink()
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", DIST, copy_sources(scratch / "source")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(DIST.glob("*.whl"))


def add_python(folder, wheel):
    create_environment(
        folder, ["--relocate-prefix", USUAL_PLACE, "--always-copy", f"python={PYTHON}", "pip", "libstdcxx"]
    )
    python, packages = folder / f"bin/python{PYTHON}", folder / f"lib/python{PYTHON}/site-packages"
    tags = [f"manylinux_2_{minor}" for minor in range(17, OLDEST_GLIBC + 1)] + ["manylinux2014"]
    options = [f"--platform={tag}_{platform.machine()}" for tag in tags] + ["--only-binary=:all:", "--no-compile"]
    pip = [python, "-I", "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
    subprocess.run([*pip, *options, "--target", packages, wheel], check=True)
    subprocess.run(["bash", "-c", f"rm -rf {' '.join(NEEDLESS.split())}"], cwd=folder, check=True)
    for program in (folder / "bin").iterdir():
        if program != python:
            program.unlink()
    binaries = [python, *folder.glob("lib/*.so.*"), *folder.glob("lib/python*/lib-dynload/*.so")]
    subprocess.run(["strip", "--strip-debug", *(it for it in binaries if not it.is_symlink())], check=True)
    for cache in list(folder.rglob("__pycache__")):
        shutil.rmtree(cache)
    # By their sources' hashes, since a copy or an image may not keep the times, and the folder may be read-only.
    options = ["-q", "-j0", "--invalidation-mode=unchecked-hash", "-s", folder, "-p", USUAL_PLACE]
    subprocess.run([python, "-I", "-m", "compileall", *options, folder / f"lib/python{PYTHON}"], check=True)


def add_commands(top):
    for folder in "bin", "libexec", "doc":
        (top / folder).mkdir()
    for name, module in commands().items():
        (top / "libexec" / name).write_text(SCRIPT.format(module=module, name=name))
        (top / "bin" / name).write_text(LAUNCHER.format(python=PYTHON, name=name))
        (top / "bin" / name).chmod(0o755)
        shutil.copy(ROOT / "tools" / f"{name}_example.txt", top / "doc")
    for folder in "man", "completions":
        shutil.copytree(ROOT / folder, top / folder)


def as_roots(entry):
    """Root runs these files, so nobody else may come to own them, or write them."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def main():
    DIST.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        wheel, top = build_wheel(Path(scratch)), Path(scratch, "dotnet-bpf")
        add_python(top / "python", wheel)
        add_commands(top)
        with tarfile.open(TARBALL, "w:gz", compresslevel=6) as archive:
            archive.add(top, top.name, filter=as_roots)
    print(f"Built {wheel} and {TARBALL}")


if __name__ == "__main__":
    main()
