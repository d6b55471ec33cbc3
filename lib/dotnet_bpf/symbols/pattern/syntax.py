"""METHOD: what a user types to name methods."""

from __future__ import annotations

import re
from collections.abc import Callable

from dotnet_bpf.errors import UsageError
from dotnet_bpf.formats.method_name import split_parameters
from dotnet_bpf.model import Method
from dotnet_bpf.symbols.pattern.types import argument_filter, parameter_filter, split_list

_SEPARATOR = r"(?:[.+]|::)"
_ARITY = r"(?:`\d+)?"
_TOKENS = r"::|[.+/]|\*+|`\d+|[\w$]+|."


class MethodPattern:
    """`[Assembly!][Namespace.]Type::Method[(Parameters)]`, or a regular expression."""

    def __init__(self, text: str, regex: bool = False) -> None:
        # In an ASCII locale, an argument's other bytes arrive as surrogates.
        self.text = text = text.encode(errors="surrogateescape").decode(errors="replace")
        self.reads_parameters = regex and r"\(" in text
        self.words: list[str] = []  # in lower case; each is part of any name that can match
        self._settled: frozenset[str] = frozenset()
        self._assembly: re.Pattern[str] | None = None
        self._arguments: Callable[[str], bool] | None = None
        self._parameters: Callable[[str], bool] | None = None
        if regex:
            self.name = re.sub(r"[^\w.:]+", "", text)
            self._exact = self._loose = _compile_regex(text)
            return
        rest, parameters = split_parameters(text.strip())
        if "(" in rest or ")" in rest:
            raise UsageError(f"the parentheses in {text!r} do not close a parameter list, as in 'Type::Method(int)'")
        assembly, _, rest = rest.strip().rpartition("!")
        self.name = re.sub(r"(?<!:):(?!:)", "::", re.sub(r"\s*(:+)\s*", r"\1", rest.strip()))
        if not self.name or self.name.endswith("::"):
            raise UsageError(f"{text!r} names no method; write Type::Method, or 'Type::*' for all of a type's")
        if assembly:
            wanted = re.escape(re.sub(r"(?i)\.(dll|exe)$", "", assembly.strip())).replace(r"\*", ".*")
            self._assembly = re.compile(wanted, re.IGNORECASE)
        if parameters:
            self._parameters = parameter_filter(parameters)
        self._compile()

    def matches(self, method: Method) -> bool:
        """Whether it names this method. After `find_methods`, a looser spelling that it accepted counts too."""
        if self.reads_parameters:
            return self.fits_name(method.qualified_name + method.parameters)
        name = method.qualified_name
        return (name in self._settled or self.fits_name(name)) and self.fits_details(method)

    @property
    def names_assembly(self) -> bool:
        return self._assembly is not None

    def fits_name(self, qualified_name: str) -> bool:
        return bool(self._exact.search(qualified_name))

    def resembles_name(self, qualified_name: str) -> bool:
        """Whether it fits in any letter case, or as C# knows the method: a constructor, a property, an interface's."""
        return bool(self._loose.search(qualified_name))

    def may_name(self, qualified_name: str) -> bool:
        """A quick test, which every method that it could name passes."""
        if not all(map(qualified_name.lower().__contains__, self.words)):
            return False
        return self.reads_parameters or self.resembles_name(qualified_name)

    def fits_alias(self, qualified_name: str) -> bool:
        """As `resembles_name`, but in the right letter case."""
        return bool(re.search(self._loose.pattern, qualified_name))

    def fits_assembly(self, name: str) -> bool:
        # Mono's map names no assembly.
        return not (self._assembly and name) or bool(self._assembly.fullmatch(name))

    def fits_details(self, method: Method) -> bool:
        """Whether all but the name fits."""
        return (
            self.fits_assembly(method.assembly)
            and (self._parameters is None or self._parameters(method.parameters))
            and (self._arguments is None or self._arguments(method.type_arguments))
        )

    def settle_on(self, qualified_names: set[str]) -> None:
        self._settled = frozenset(qualified_names)

    def _compile(self) -> None:
        pieces = self._translate(self.name)
        last = max((at for at, piece in enumerate(pieces) if piece in ("::", _SEPARATOR)), default=-1)
        owner, member = "".join(pieces[: max(last, 0)]), "".join(pieces[last + 1 :])
        if last >= 0:
            head = rf"^(?:[^:]*[.+])?{owner}" if owner else ""
            exact = f"{head}{pieces[last]}{member}$"
        else:
            head = ""
            exact = f"^{member}$" if member.startswith(".*") else f"(?:^|::){member}$"
        aliases = [exact, rf"{head}::(?:.*\.)?(?:get_|set_|add_|remove_)?{member}$"]
        names = [re.sub(r"[`<].*", "", name) for name in re.split(r"::|[.+/]", self.name)]
        if len(names) > 1 and names[-1] == names[-2] != "":
            aliases.append(rf"{head}::\.ctor$")
        self._exact = re.compile(exact)
        self._loose = re.compile("|".join(aliases), re.IGNORECASE)

    def _translate(self, name: str) -> list[str]:
        """A regular expression for each token of the name."""
        pieces: list[str] = []
        arguments: list[str] = []
        position, previous = 0, "::"
        while position < len(name):
            token = re.compile(_TOKENS, re.DOTALL).match(name, position)
            assert token
            text = token[0]
            closing = _closing(name, position) if text in "<[" and re.match(r"[\w`]", previous) else 0
            if closing:
                text = name[position:closing]
                own = split_list(text[1:-1]) or [""]
                of_method = closing == len(name)
                arguments += [] if of_method else own
                # An explicit interface method has the brackets in its own name.
                arity = "" if of_method or previous[0] == "`" else f"`{len(own)}"
                pieces[-1] = pieces[-1].removesuffix(_ARITY)
                pieces.append(f"(?:{arity}|{re.escape(text.replace(' ', ''))})")
            else:
                pieces.append(self._translate_token(text, previous))
            position, previous = position + len(text), text
        self._arguments = argument_filter(arguments)
        return pieces

    def _translate_token(self, text: str, previous: str) -> str:
        if text == "::":
            return text
        if text in ".+/":
            return r"\." if previous in ("::", ".") else _SEPARATOR  # the dot of .ctor separates nothing
        if text[0] == "*":
            return ".*"
        if re.match(r"[\w$]", text):
            self.words.append(text.lower())
            return re.escape(text) + _ARITY
        return re.escape(text)


def _closing(name: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`, or 0."""
    depth = 0
    for position in range(start, len(name)):
        depth += (name[position] in "<[") - (name[position] in ">]")
        if not depth:
            return position + 1
    return 0


def _compile_regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise UsageError(f"{text!r} is not a regular expression: {error}") from None
