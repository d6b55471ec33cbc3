"""Method names as the runtimes and crossgen spell them, brought to one spelling.

Parameter types keep only what every source tells: IL's names for the primitives, no `class` or `valuetype`,
no assembly, no modifiers, and a nested type's own name without the types around it.
"""

from __future__ import annotations

import functools
import re
import sys

from dotnet_bpf.model import Method, Tier

# IL name, CLR name and C# keyword of each primitive.
PRIMITIVES = (
    ("void", "Void", "void"),
    ("bool", "Boolean", "bool"),
    ("char", "Char", "char"),
    ("int8", "SByte", "sbyte"),
    ("uint8", "Byte", "byte"),
    ("int16", "Int16", "short"),
    ("uint16", "UInt16", "ushort"),
    ("int32", "Int32", "int"),
    ("uint32", "UInt32", "uint"),
    ("int64", "Int64", "long"),
    ("uint64", "UInt64", "ulong"),
    ("float32", "Single", "float"),
    ("float64", "Double", "double"),
    ("string", "String", "string"),
    ("typedref", "TypedReference", "typedref"),
    ("native int", "IntPtr", "nint"),
    ("native uint", "UIntPtr", "nuint"),
    ("object", "Object", "object"),
)
FUNCTION_POINTER = "fnptr"

_TIERS = {
    "PreJIT": Tier.READY_TO_RUN,
    "QuickJitted": Tier.TIER0,
    "InstrumentedTier": Tier.TIER0_INSTRUMENTED,
    "InstrumentedTierOptimized": Tier.TIER1_INSTRUMENTED,
    "OptimizedTier1": Tier.TIER1,
    "OptimizedTier1OSR": Tier.OSR,
    "Optimized": Tier.OPTIMIZED,
    "MinOptJitted": Tier.MIN_OPT,
}
_SUFFIXES = {tier: f"[{name}]" for name, tier in _TIERS.items()}

_FROM_CLR = {f"System.{clr}": il for il, clr, _ in PRIMITIVES}
_FROM_EVENT = {"wchar": "char", "refany": "typedref", "int": "native int", "uint": "native uint"}
# Mono spells primitives as C# does, but for three.
_MONO_KEYWORDS = {keyword: (il, clr) for il, clr, keyword in PRIMITIVES} | {
    name.lower(): (il, name) for il, name, _ in PRIMITIVES if name != "Boolean"
}

_NOISE = (
    r"\b(?:value class|valuetype|class) (?:\[[^\]]*\])?| ?/\* MT: \w+ \*/| mod(?:req|opt)\([^()]*\)"
    r"|\b(?:required|optional)_modifier \S+ |\b0\.\.\.|(?<=,) |\[[A-Za-z][\w.]*\](?=[A-Za-z_<])"
)
_MAX_NESTING = 64


def parse_name(text: str) -> tuple[Method, Tier]:
    """The method that a line of a perf map or a crossgen map names. Any text gives a name."""
    if text.startswith(("stub ", "stub<")):
        return Method("", "", f"stub {text.partition(' ')[2]}"), Tier.STUB
    head, separator, tail = text.partition("::")
    if not separator:
        return _parse_mono_name(text)
    tier = Tier.UNKNOWN
    if tail.endswith("]"):
        tail, bracket, suffix = tail.rpartition("[")
        tier = _TIERS.get(suffix[:-1], Tier.UNKNOWN)
        if tier is Tier.UNKNOWN and not tail.endswith(")"):
            tail += bracket + suffix
    returns, assembly, owner, type_arguments = _parse_head(head)
    name, parameters = split_parameters(tail)
    return Method(assembly, owner, name, type_arguments, plain_types(parameters), returns), tier


def format_name(method: Method, tier: Tier) -> str:
    """The name for a perf map's line, in the runtime's own layout. It holds no line break."""
    assembly = f"[{method.assembly}]" if method.assembly else ""
    returns = method.returns or ("void" if assembly else "")
    text = " ".join(filter(None, (returns, assembly, method.signature))) + _SUFFIXES.get(tier, "")
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def method_from_event(assembly: str, owner: str, name: str, signature: str, token: int) -> Method:
    """The method of a load or rundown event, whose signature reads `instance int32  (class System.String)`."""
    returns, parameters = _parse_event_signature(signature)
    owner, type_arguments = _split_owner(owner)
    return Method(assembly, owner, name, type_arguments, parameters, returns, token if token & 0xFFFFFF else 0)


def split_parameters(text: str) -> tuple[str, str]:
    """What stands before a closing parameter list, and that list with its parentheses (empty if there is none)."""
    start = _opening(text, "(", ")") if text.endswith(")") else -1
    return (text[:start], text[start:]) if start >= 0 else (text, "")


def _opening(text: str, left: str, right: str) -> int:
    """Where the bracket that ends the text opens, or -1."""
    start = len(text)
    for _ in range(_MAX_NESTING):
        start = text.rfind(left, 0, start)
        if start < 0 or text.count(left, start) == text.count(right, start):
            return start
    return -1


@functools.lru_cache(maxsize=4096)
def _parse_head(head: str) -> tuple[str, str, str, str]:
    """The return type, assembly, owner and type arguments in `RETURN [Assembly] Owner[Arguments]`."""
    before, separator, owner = head.rpartition("] ")
    returns, bracket, assembly = f" {before}".rpartition(" [")
    if not (separator and bracket):  # crossgen2 names no assembly, or glues it to the type
        returns, _, owner = head.replace(", ", ",").rpartition(" ")
        assembly, _, owner = owner[1:].partition("]") if owner.startswith("[") else ("", "", owner)
    return (plain_types(returns.strip()), sys.intern(assembly), *_split_owner(owner))


@functools.lru_cache(maxsize=4096)
def _split_owner(owner: str) -> tuple[str, str]:
    if "\\" in owner:  # the runtime escapes punctuation in a type's own name
        owner = re.sub(r"\\(.)", r"\1", owner)
    start = _opening(owner, "[", "]") if owner.endswith("]") else -1
    return (sys.intern(owner[:start]), owner[start:]) if start > 0 else (sys.intern(owner), "")


@functools.lru_cache(maxsize=4096)
def plain_types(text: str) -> str:
    text = re.sub(_NOISE, "", text)
    if "/" in text or "+" in text:
        text = re.sub(r"(?<![^(,< ])(?:(?:<[^<>,]*>)?[^(),<> /+]*[/+])+", "", text)
    if "System." in text:
        text = re.sub(r"(?<![\w.])System\.\w+(?![\w.`])", lambda name: _FROM_CLR.get(name[0], name[0]), text)
    for _ in range(_MAX_NESTING):
        if "(" not in text[1:]:
            break
        text = re.sub(r"\b(?:method|fnptr) (?:(?!method |fnptr )[^()])*\([^()]*\)", FUNCTION_POINTER, text)
    return text


@functools.lru_cache(maxsize=4096)
def _parse_event_signature(signature: str) -> tuple[str, str]:
    text = signature.replace("unsigned int", "uint").removeprefix("generic ")
    text = re.sub(r"(?<![\w.])(?<!class )(?:wchar|refany|u?int)(?![\w.])", lambda name: _FROM_EVENT[name[0]], text)
    returns, parameters = split_parameters(re.sub(r"pMT: \w+", "?", text))  # a dynamic method's types have no names
    return plain_types(returns.replace("generic ", "").strip()), plain_types(parameters)


def _parse_mono_name(text: str) -> tuple[Method, Tier]:
    """`(wrapper KIND) Ns.Outer/Nested<Arguments>:Name<Arguments> (Parameters)`, or a trampoline's name."""
    wrapper, _, rest = text.partition(") ") if text.startswith("(wrapper ") else ("", "", text)
    head, parameters = split_parameters(rest)
    owner, separator, name = head.rstrip().partition(":")
    if not (separator and parameters):
        return Method("", "", text), Tier.STUB
    owner, type_arguments = _split_mono_arguments(owner)
    name, _ = _split_mono_arguments(name)
    owner = f"System.{_MONO_KEYWORDS[owner][1]}" if owner in _MONO_KEYWORDS else owner.replace("/", "+")
    if wrapper:  # it often bears the name of the method that it wraps, and must not count as that method
        name = f"{name} {wrapper})"
    type_arguments = _replace_mono_keywords(type_arguments, as_clr=True).replace(", ", ",")
    parameters = plain_types(_replace_mono_keywords(parameters, as_clr=False))
    return Method("", sys.intern(owner), name, type_arguments, parameters), Tier.UNKNOWN


def _split_mono_arguments(name: str) -> tuple[str, str]:
    start = _opening(name, "<", ">") if name.endswith(">") else -1
    if start <= 0 or name[start - 1] in "/.":  # the compiler's own names start with a bracket
        return name, ""
    return name[:start], f"[{name[start + 1 : -1]}]"


def _replace_mono_keywords(text: str, *, as_clr: bool) -> str:
    def replace(word: re.Match[str]) -> str:
        if word[0] not in _MONO_KEYWORDS:
            return word[0]
        il, clr = _MONO_KEYWORDS[word[0]]
        return f"System.{clr}" if as_clr else il

    return re.sub(r"[\w.`/]+", replace, text)
