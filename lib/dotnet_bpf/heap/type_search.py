"""Finds the types that a user means."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Callable, Collection

from dotnet_bpf.errors import Error
from dotnet_bpf.formats.type_name import readable_type

_QUALIFIERS = re.compile(r"[^.+<>,]*[.+]")
_NEAREST = 5


def find_types(text: str, names: Collection[str], shown: Callable[[str], str] = str) -> set[str]:
    """The names that fit best. Namespaces and type arguments may be left out, and `*` is a wildcard.

    A state machine is found by the method that it is `shown` as, too.
    """
    wanted = readable_type(text.replace(" ", ""))
    machines = [name for name in names if shown(name) != name]
    for fold in (str, str.lower):
        fits = re.compile(fnmatch.translate(fold(wanted).replace("[", "[[]"))).match
        if found := {name for name in names if fits(fold(name))}:
            return found
        if found := {name for name in names if any(map(fits, _short_forms(fold(name))))}:
            return found
        if found := {name for name in machines if any(map(fits, _method_forms(fold(shown(name)))))}:
            return found
    by_short_name = {_QUALIFIERS.sub("", name): name for name in names}
    nearest = difflib.get_close_matches(_QUALIFIERS.sub("", wanted), by_short_name, _NEAREST)
    hint = f"The nearest are {', '.join(by_short_name[short] for short in nearest)}." if nearest else "Try `*Name*`."
    raise Error(f"the heap holds no object of type {text!r}. {hint}")


def _method_forms(shown: str) -> set[str]:
    """Of `async App.Job::Run`: itself, App.Job::Run, Job::Run and Run."""
    method = shown.rpartition(" ")[2]
    return {shown.replace(" ", ""), method.rpartition("::")[2], *_short_forms(method)}


def _short_forms(name: str) -> set[str]:
    plain = re.sub(r"(?<=\w)<.*>", "", name)
    forms = {plain, plain.replace("+", "."), name}
    tails = {form[found.end() :] for form in forms for found in re.finditer(r"[.+]", form.partition("<")[0])}
    return forms | tails | {_QUALIFIERS.sub("", name)}
