"""The evidence that a body has not turned its method's calls of itself into a loop.

That takes a call in tail position that may lead back to the method, in its own IL or in that of a method which the
body has inlined, and a loop in the machine code. Where either is missing, every call enters the body.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import parse_method, parse_type
from dotnet_bpf.model import Diagnostic, Tier, WarningCode
from dotnet_bpf.probe.attach.bodies import TrackedBody
from dotnet_bpf.probe.evidence.precompiled import Defined, PrecompiledInlining
from dotnet_bpf.probe.evidence.traits import Traits, il_of
from dotnet_bpf.probe.selection.code import CodeReader
from dotnet_bpf.probe.selection.methods import Catalog, ProbedMethod
from dotnet_bpf.runtime.coreclr.inlining import Inlinee, InlineMaps
from dotnet_bpf.symbols.managed.assemblies import Assembly

_LOOP = Diagnostic(
    WarningCode.TAIL_RECURSION,
    "{} ends by calling itself, which its optimized code may do with a jump that is not seen",
)
_MAY_LOOP = Diagnostic(
    WarningCode.TAIL_RECURSION,
    "{} may end by calling itself, and whether its code does that with a jump cannot be told",
)
_UNOPTIMIZED = (Tier.TIER0, Tier.TIER0_INSTRUMENTED, Tier.MIN_OPT)
_NEVER_RECURSIVE = ("lambda_method", "IL_STUB")  # dynamic methods that cannot name themselves


class _Callee(NamedTuple):
    """What a call in any assembly tells of the method that it names."""

    owner: str
    name: str
    parameters: int


class RecursionEvidence:
    """The judge of each body. Call `begin` before each round."""

    def __init__(
        self, catalog: Catalog, code: CodeReader, maps: InlineMaps | None, precompiled: PrecompiledInlining
    ) -> None:
        self._catalog = catalog
        self._code = code
        self._maps = maps
        self._precompiled = precompiled
        self._judged: dict[TrackedBody, Diagnostic | None] = {}
        self._by_root: list[dict[int, list[Inlinee]] | None] = []  # it is read once in a round, if at all

    def begin(self) -> None:
        self._by_root = []

    def objection(self, body: TrackedBody, traits: Traits | None) -> Diagnostic | None:
        """None if the body has no such loop. A method that no metadata defines has no traits."""
        if body not in self._judged:
            try:
                self._judged[body] = _LOOP if self._has_loop(body, traits) else None
            except FormatError:
                return _MAY_LOOP
        return self._judged[body]

    def _has_loop(self, body: TrackedBody, traits: Traits | None) -> bool:
        """Raises FormatError if it cannot be told now."""
        method = body.method
        if body.tier in _UNOPTIMIZED:
            return False
        if method.assembly is None or traits is None:
            if not method.code.name.startswith(_NEVER_RECURSIVE) and self._may_loop(body):
                raise FormatError("the method has no IL that can be read")
            return False
        own = Defined(method.assembly, method.code.token)
        calls = [call for call in il.tail_calls(il_of(*own)) if call.explicit or not traits.keeps_its_frame]
        if not (calls and self._may_loop(body)):
            return False
        if any(_may_call(method, traits, own.assembly, call) for call in calls):
            return True
        return any(
            _may_call(method, traits, inlinee.assembly, call)
            for inlinee in self._inlinees(body, own)
            for call in il.tail_calls(il_of(*inlinee))
        )

    def _may_loop(self, body: TrackedBody) -> bool:
        code = self._code.read(body.address, body.size) if body.confirmed else b""
        if len(code) != body.size:
            raise FormatError("the body cannot be read")
        return instructions.may_loop(code, body.address)

    def _inlinees(self, body: TrackedBody, own: Defined) -> Iterator[Defined]:
        if body.tier is Tier.READY_TO_RUN:
            inlinees = self._precompiled.inlinees(own)
            if inlinees is None:
                raise FormatError("the image does not tell what it has inlined")
            yield from inlinees
            return
        self._by_root = self._by_root or [self._maps.by_root() if self._maps else None]
        (by_root,) = self._by_root
        if by_root is None or not body.method_desc:
            raise FormatError("the runtime does not tell what it has inlined")
        for module, token in (*by_root.get(body.method_desc, ()), *by_root.get(0, ())):
            assembly = self._catalog.modules.get(module)
            if assembly is None:
                raise FormatError("an inlinee has no IL that can be read")
            yield Defined(assembly, token)


def _may_call(method: ProbedMethod, traits: Traits, assembly: Assembly, call: il.TailCall) -> bool:
    """The JIT may find out where a virtual call, a delegate or a function pointer leads."""
    assert method.assembly
    if not call.token:
        return True
    called, own = _callee(assembly, call.token), _callee(method.assembly, method.code.token)
    if called == own or not call.virtual:
        return called == own
    if called.name == "Invoke":  # a delegate may hold the first argument, or pass `this` as one
        return abs(called.parameters - own.parameters) <= 1
    may_override = traits.virtual or not method.code.returns.startswith("instance")  # or implement a static member
    # An explicit implementation has its interface's name before its own.
    return may_override and called.parameters == own.parameters and own.name.rpartition(".")[2] == called.name


def _callee(assembly: Assembly, token: int) -> _Callee:
    metadata = assembly.metadata
    if token >> 24 == Table.METHOD_SPEC:
        token = metadata.row(Table.METHOD_SPEC, token & ROW_MASK)[0]
    if token >> 24 == Table.METHOD_DEF:
        owner, (name, signature) = (
            assembly.definitions.owner(token),
            metadata.row(Table.METHOD_DEF, token & ROW_MASK)[3:5],
        )
    else:
        owner, name, signature = metadata.row(Table.MEMBER_REF, token & ROW_MASK)
    if owner >> 24 == Table.TYPE_SPEC:
        owner = parse_type(metadata.blob(metadata.row(Table.TYPE_SPEC, owner & ROW_MASK)[0])).token
    is_named = owner & ROW_MASK and owner >> 24 in (Table.TYPE_DEF, Table.TYPE_REF)
    parameters = len(parse_method(metadata.blob(signature)).parameters)
    return _Callee(assembly.definitions.type_name(owner) if is_named else "", metadata.string(name), parameters)
