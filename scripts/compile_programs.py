"""Compiles each BPF program for each CPU into bpf/compiled, where its sources have changed. bcc needs root for that."""

import argparse
import sys

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.compiler import shipped, shipped_path, source_digest, to_ship
from dotnet_bpf.kernel.bpf.sources import all_variants, source_folder
from dotnet_bpf.process.capabilities import require_tracing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if any is stale")
    cpus = sorted(folder.name for folder in (source_folder() / "arch").iterdir())
    variants = [variant._replace(cpu=cpu) for cpu in cpus for variant in all_variants()]
    stale = [variant for variant in variants if not shipped(variant, source_digest(variant.text()))]
    needless = set((source_folder() / "compiled").glob("*/*")) - set(map(shipped_path, variants))
    if parser.parse_args().check and (stale or needless):
        paths = sorted(str(path.relative_to(source_folder())) for path in (*map(shipped_path, stale), *needless))
        sys.exit(f"These are stale in bpf/: {', '.join(paths)}. Run: sudo make generate")
    for path in needless:
        path.unlink()
    for variant in stale:
        require_tracing()
        shipped_path(variant).parent.mkdir(parents=True, exist_ok=True)
        shipped_path(variant).write_bytes(to_ship(variant))
        print(f"Compiled {variant} for {variant.cpu}")


if __name__ == "__main__":
    try:
        main()
    except Error as error:
        sys.exit(str(error))
