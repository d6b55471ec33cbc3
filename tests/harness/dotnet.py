"""The installed runtimes, and the programs of tests/targets built for them."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ROOT / "tests" / "targets"
DEPS = Path(os.environ.get("DOTNET_BPF_DEPS") or Path.home() / ".cache" / "dotnet-bpf-dev")
BUILD = ROOT / "build" / "targets"
CURRENT = ["8.0", "10.0"]
CORE, WEB = "Microsoft.NETCore.App", "Microsoft.AspNetCore.App"
OFFLINE = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}


def copy_checkout(folder):
    """A copy of the tree, without what was built in it."""
    built = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, folder, ignore=built)


def build_wheel(folder):
    source = copy_checkout(folder / "source")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, source], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def dotnet_root(version):
    return DEPS / ("sdk" if version == "10.0" else version) / "lib" / "dotnet"


def framework_folder(version, framework=CORE):
    return max((dotnet_root(version) / "shared" / framework).glob(f"{version}*"))


@contextlib.contextmanager
def publishing(path):
    """Tests run side by side, so a shared file or folder appears whole, and is never replaced while it is in use."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        unfinished = Path(scratch, path.name)
        yield unfinished
        with contextlib.suppress(OSError):  # another worker was first
            (os.rename if unfinished.is_dir() else os.link)(unfinished, path)


def compile_csharp(source, *options, web=False, framework="2.1", name=None):
    """Builds one dll that runs on `framework` and later (on 8 and later if `web`), once for each content."""
    source = TARGETS / source
    digest = hashlib.sha1(source.read_bytes() + repr((options, web, framework)).encode()).hexdigest()[:10]
    name = name or source.stem
    folder = BUILD / f"{name}-{digest}"
    if not folder.exists():
        folders = [framework_folder("8.0"), framework_folder("8.0", WEB)] if web else [framework_folder(framework)]
        references = [f"-r:{dll}" for f in folders for dll in f.glob("*.dll") if "Native" not in dll.name]
        compiler = max(dotnet_root("10.0").glob("sdk/*/Roslyn/bincore/csc.dll"))
        command = [dotnet_root("10.0") / "dotnet", compiler, "-nologo", "-nostdlib", "-o+", "-unsafe"]
        with publishing(folder) as unfinished:
            unfinished.mkdir()
            command += ["-debug:portable", *options, *references, f"-out:{unfinished / name}.dll", source]
            done = subprocess.run(command, env=environment(), capture_output=True, text=True)
            assert done.returncode == 0, done.stdout
    return folder / f"{name}.dll"


def compile_fsharp(source):
    """Builds one dll for .NET 10, with FSharp.Core beside it, once for each content."""
    source = TARGETS / source
    folder = BUILD / f"{source.stem}-{hashlib.sha1(source.read_bytes()).hexdigest()[:10]}"
    if not folder.exists():
        compiler = max(dotnet_root("10.0").glob("sdk/*/FSharp/fsc.dll"))
        core = compiler.with_name("FSharp.Core.dll")
        references = [f"-r:{dll}" for dll in (core, *dotnet_root("10.0").glob(f"packs/{CORE}.Ref/*/ref/*/*.dll"))]
        command = [dotnet_root("10.0") / "dotnet", compiler, "--nologo", "--noframework", "--targetprofile:netcore"]
        with publishing(folder) as unfinished:
            unfinished.mkdir()
            command += ["--debug:portable", "--optimize+", *references, f"--out:{unfinished / source.stem}.dll", source]
            done = subprocess.run(command, env=environment(), capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            shutil.copy(core, unfinished)
    return folder / f"{source.stem}.dll"


@functools.cache
def compile_c(source, *options):
    """Builds a C program, or a library if the options say `-shared`."""
    source = TARGETS / source
    digest = hashlib.sha1(source.read_bytes() + repr(options).encode()).hexdigest()[:10]
    output = BUILD / f"{source.stem}-{digest}" / (f"lib{source.stem}.so" if "-shared" in options else source.stem)
    if not output.exists():
        with publishing(output) as unfinished:
            subprocess.run(["cc", "-o", unfinished, source, *options], check=True)
    return output


def dotnet_command(dll, version="10.0", *arguments, web=False):
    framework = WEB if web else CORE
    config = dll.with_name(f"{dll.stem}.{version}.runtimeconfig.json")
    if not config.exists():
        wanted = {"name": framework, "version": framework_folder(version, framework).name}
        with publishing(config) as unfinished:
            unfinished.write_text(json.dumps({"runtimeOptions": {"framework": wanted}}))
    host = dotnet_root(version) / "dotnet"
    return [str(part) for part in (host, "exec", "--runtimeconfig", config, dll, *arguments)]


def powershell_command(script):
    shell = next((DEPS / "powershell").glob("**/pwsh.dll")).with_suffix("")
    return [str(shell), "-NoLogo", "-NoProfile", "-NonInteractive", "-Command", script]


def environment(**variables):
    """An unprepared process's environment. The old runtimes cannot use today's ICU, so it is turned off."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("DOTNET_", "COMPlus_"))}
    return {**kept, **OFFLINE, "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", **variables}
