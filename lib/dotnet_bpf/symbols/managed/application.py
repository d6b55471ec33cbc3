"""Which assemblies are the application's own, from what it says of itself."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.bundle import BundledFile, bundled_files
from dotnet_bpf.formats.deps_json import MAX_BYTES, project_assemblies
from dotnet_bpf.formats.source import FileSource, Source
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.symbols.space import LiveSpace

MAX_FILES = 20_000  # that are listed of the application's folder
_DEPS, _CONFIG = ".deps.json", ".runtimeconfig.json"
# Their users' code is the scripts, which run as dynamic methods.
_SCRIPT_HOSTS = ("pwsh",)


class Deployment(NamedTuple):
    """An application's files."""

    entry: str  # the name of its entry assembly
    files: frozenset[str]  # in its folder and in its bundle
    projects: dict[str, bool]  # what its .deps.json says

    def is_own(self, assembly: str) -> bool | None:
        if self.entry in _SCRIPT_HOSTS:
            return False if assembly in self.projects else None
        if assembly == self.entry:
            return True
        # Where even the entry assembly came from a package, to be one says nothing.
        if assembly in self.projects and self.projects.get(self.entry, True):
            return self.projects[assembly]
        if f"{assembly}.pdb" in self.files:
            return True
        # A build copies the PDB of each project, and none of a package.
        return False if {f"{self.entry}.pdb", f"{assembly}.dll"} <= self.files else None


class OwnAssemblies:
    """The answer for each assembly of one live program. Any thread may ask."""

    def __init__(self, space: LiveSpace, patterns: OwnPatterns) -> None:
        self.patterns = patterns  # they may be replaced until the first question
        self.answers: dict[str, bool | None] = {}
        self.folder = ""  # of the entry assembly, once that is known
        self._space = space
        self._deployment: Deployment | None = None

    def read(self) -> None:
        """Call it as soon as there is a runtime, since a container's files go when it ends."""
        self._deployment = self._read_deployment() or self._deployment

    def is_own(self, assembly: str) -> bool | None:
        """None if nothing tells."""
        if assembly and assembly not in self.answers:
            if not (self.answers or (self._deployment and self._deployment.projects)):
                self.read()  # by now the entry assembly is mapped, wherever links or a custom host have led
            told = self.patterns.is_own(assembly)
            if told is None and self._deployment:
                told = self._deployment.is_own(assembly)
            self.answers[assembly] = True if told is None and self._is_plug_in(assembly) else told
        return self.answers.get(assembly)

    def _read_deployment(self) -> Deployment | None:
        process = self._space.process
        program, (entry, deps_file) = process.executable(), _host_arguments(process.command_line()[1:])
        with self._opened(program) as source, contextlib.suppress(FormatError):  # `Assemblies` warns of damage
            if source and (parts := bundled_files(source)):
                return self._of_bundle(program, source, parts)
        path = next(filter(self._exists, self._entry_paths(program, entry)), None)
        if path is None:
            return None
        self.folder, stem = os.path.dirname(path), os.path.splitext(path)[0]
        deps_path = os.path.join(process.working_folder(), deps_file) if deps_file else stem + _DEPS
        with self._opened(deps_path) as source:
            projects = self._projects(deps_path, source) if source else {}
        # With --depsfile, the entry assembly may be only a host, as it is for tests.
        name = os.path.basename(deps_file.removesuffix(_DEPS) if projects and deps_file else stem)
        return Deployment(name, self._listing(os.path.dirname(path)), projects)

    def _of_bundle(self, program: str, source: Source, parts: Sequence[BundledFile]) -> Deployment:
        files = self._listing(os.path.dirname(program)) | {part.path for part in parts}
        deps = next((part for part in parts if part.path.endswith(_DEPS) and part.size <= MAX_BYTES), None)
        if deps is None:
            return Deployment(os.path.basename(program), files, {})
        return Deployment(deps.path.removesuffix(_DEPS), files, self._projects(program, deps.open(source)))

    def _entry_paths(self, program: str, argument: str) -> Iterator[str]:
        """Where the entry assembly may be, the surest first."""
        mapped = self._mapped_assemblies()
        yield f"{program}.dll"
        if argument:
            yield from (path for path in mapped if os.path.basename(path) == os.path.basename(argument))
            if os.path.basename(program) == "dotnet":
                yield os.path.join(self._space.process.working_folder(), argument)
        yield from (path for path in mapped if self._exists(path[:-4] + _CONFIG))

    def _is_plug_in(self, assembly: str) -> bool:
        """Whether it lies in another folder, with what only the build of a project leaves beside it."""
        stems = (path[:-4] for path in self._mapped_assemblies() if os.path.basename(path)[:-4] == assembly)
        return any(self._exists(stem + suffix) for stem in stems for suffix in (".pdb", _DEPS))

    def _mapped_assemblies(self) -> list[str]:
        return list(dict.fromkeys(row.path for row in self._space.mappings() if row.path.endswith((".dll", ".exe"))))

    def _projects(self, path: str, source: Source) -> dict[str, bool]:
        try:
            return project_assemblies(source)
        except FormatError as error:
            message = f"cannot tell the application's code by {path}: {error}"
            self._space.warn(Diagnostic(WarningCode.DAMAGED_FILE, message, "Name it with --app.", path=path))
            return {}

    def _listing(self, folder: str) -> frozenset[str]:
        """Nothing if it is too large, since a missing PDB is evidence too."""
        descriptor = self._space.process.open_folder(folder)
        if descriptor is None:
            return frozenset()
        try:
            with os.scandir(descriptor) as entries:
                names = frozenset(entry.name for entry in islice(entries, MAX_FILES))
        except OSError:
            return frozenset()
        finally:
            os.close(descriptor)
        return names if len(names) < MAX_FILES else frozenset()

    def _exists(self, path: str) -> bool:
        with self._opened(path) as source:
            return source is not None

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[Source | None]:
        descriptor = self._space.open_file(path)
        try:
            yield None if descriptor is None else FileSource(descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)


def _host_arguments(arguments: Sequence[str]) -> tuple[str, str]:
    """The assembly and the --depsfile in `dotnet [exec] [--OPTION VALUE]... ASSEMBLY`. Either may be empty."""
    words, options = iter(arguments), {}
    for word in words:
        if word.startswith("--"):
            options[word] = next(words, "")
        elif word != "exec":
            return (word, options.get("--depsfile", "")) if word.endswith((".dll", ".exe")) else ("", "")
    return "", ""
