"""Generated methods with known arguments, fields and results, among structs of every kind; and probing them all."""

import random
import re
from typing import NamedTuple

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.breakpoints import debug_registers
from dotnet_bpf.probe.prober import Prober
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.process.live import Process
from dotnet_bpf.run.probing import ProbeRun
from dotnet_bpf.run.session import Run, TraceSession
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.pattern.matching import MethodPattern
from dotnet_bpf.unwind.unwinder import StackOptions
from harness import dotnet, value_kinds
from harness.mono import compile_for_mono, start_mono
from harness.programs import Target

SHOWN = ("a", "b", "c", "d", "e", "f")
NUMBERS = ["byte", "short", "int", "long", "float", "float", "double", "double"]
SCALARS = [*NUMBERS, "bool", "char", "Tiny", "DayOfWeek"]
REFERENCES = ["string", "object", "int[]"]
FRAMEWORK = ["Guid", "decimal", "DateTime", "DateTimeOffset", "System.Threading.CancellationToken", "ValueTuple"]
VECTORS = ["System.Numerics.Vector2", "System.Numerics.Vector3", "System.Numerics.Vector4"]
VECTORS += [f"System.Runtime.Intrinsics.Vector{bits}<int>" for bits in (64, 128, 256)]
NEWER = {6: [*VECTORS, "System.Numerics.Vector<float>", "Half", "ValueTask<int>"], 8: ["Int128"]}

PROGRAM = """
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading.Tasks;

enum Tiny : byte {{ None, Some = 200 }}
struct One<T> {{ public T Item; }}
struct Two<T, U> {{ public T First; public U Second; }}
struct Outer<T> {{ public struct Inner {{ public T Item; public float Weight; }} }}
{declarations}

static class Program
{{
    static readonly Action[] Cases = {{ {calls} }};
    static readonly Func<object[]>[] Values = {{ {values} }};

    static void Main()
    {{
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null;)
        {{
            var shown = new List<string>();
            foreach (string number in line.Split())
            {{
                Cases[int.Parse(number)]();
                shown.Add(string.Join(";", Array.ConvertAll(Values[int.Parse(number)](), Invariant.Show)));
            }}
            Console.WriteLine(string.Join("|", shown));
        }}
    }}
}}
"""


class Case(NamedTuple):
    number: int
    declaration: str
    call: str
    values: dict[str, str]  # for each path, an expression that the target prints
    has_structs: bool  # in a place where they can move an argument


class Generator:
    """`major` is the oldest runtime that has to run the program, or 0 for Mono. `rich` adds paths and results."""

    def __init__(self, seed, count, major, rich):
        self._rich = rich
        self._chance = random.Random(seed)
        self._major = major
        self._declarations = [value_kinds.DECLARATIONS if rich else value_kinds.SHOW]
        self._structs = FRAMEWORK + [name for since, names in NEWER.items() if major >= since for name in names]
        self._own = []
        for number in range(count // 2 + 20):
            self._declarations.append(self._declare_struct(f"S{number}"))
            self._own.append(f"S{number}")
        self.cases = [self._case(number) for number in range(count)]

    def write(self, folder):
        declarations = "\n".join(self._declarations + [case.declaration for case in self.cases])
        calls = ",\n".join(f"() => {case.call}" for case in self.cases)
        path = folder / "Signatures.cs"
        values = ",\n".join(f"() => new object[] {{ {', '.join(case.values.values())} }}" for case in self.cases)
        path.write_text(PROGRAM.format(declarations=declarations, calls=calls, values=values))
        return path

    def _declare_struct(self, name):
        pick = self._chance.choice
        kind = pick(["plain"] * 6 + ["empty", "auto", "packed", "explicit", "sized", "buffer", "inline"])
        types = [self._any_type(1) for _ in range(pick([1, 1, 2, 2, 2, 3, 4]))]
        fields = " ".join(f"public {each} F{at};" for at, each in enumerate(types))
        attribute = ""
        if kind == "empty":
            fields = ""
        elif kind == "auto":
            attribute = "[StructLayout(LayoutKind.Auto)]"
        elif kind == "packed":
            attribute = f"[StructLayout(LayoutKind.Sequential, Pack = {pick([1, 2, 4])})]"
        elif kind == "sized":
            attribute = f"[StructLayout(LayoutKind.Sequential, Size = {pick([8, 12, 16, 24])})]"
            fields = f"public {pick(NUMBERS)} F;"
        elif kind == "explicit":
            attribute = "[StructLayout(LayoutKind.Explicit)]"
            fields = " ".join(f"[FieldOffset({pick([0, 0, 4, 8])})] public {pick(NUMBERS)} F{at};" for at in range(2))
        elif kind == "buffer":
            fields = f"public fixed {pick(NUMBERS)} F[{pick([1, 2, 3, 4, 9])}];"
        elif kind == "inline" and self._major >= 8:
            attribute, fields = f"[InlineArray({pick([1, 2, 3, 4])})]", f"public {types[0]} F;"
        return f"{attribute} unsafe struct {name} {{ {fields} }}"

    def _any_type(self, depth):
        pick = self._chance.choice
        return self._struct(depth) if self._chance.random() < 0.35 else pick(pick([SCALARS] * 5 + [REFERENCES]))

    def _struct(self, depth=0):
        pick = self._chance.choice
        if depth > 2 or self._chance.random() < 0.55:
            # The first structs are the smallest, so they nest without always outgrowing the registers.
            return pick(pick([self._own[:20], self._own, self._own, self._structs]) or self._structs)
        first, second, third = (self._any_type(depth + 1) for _ in range(3))
        held = pick(SCALARS) if first in REFERENCES or first.endswith("?") else first
        generics = [f"One<{first}>", f"Two<{first}, {second}>", f"KeyValuePair<{first}, {second}>"]
        tuples = [f"ValueTuple<{first}, {second}>", f"ValueTuple<{first}, {second}, {third}>"]
        generics += [f"{pick(['Memory', 'ArraySegment'] if self._major else ['ArraySegment'])}<{first}>"]
        return pick([*generics, *tuples, f"Outer<{first}>.Inner", f"{held}?", f"{held}?"])

    def _shown(self, name, number, *, may_be_on_stack):
        """A type, an expression of that type, a path, and an expression for what is at its end."""
        chance = self._chance
        if not self._rich:
            kind, expression = value_kinds.simple_value(chance, number)
            return kind, expression, name, expression
        if name in SHOWN[3:] or (name == "return" and chance.random() < 0.4):
            kind, expression, value = value_kinds.held_value(chance, number)
            name += ".Item"
        elif may_be_on_stack and chance.random() < 0.15:
            return "ReadOnlySpan<char>", f'"<s{number}>".AsSpan(1, {len(str(number)) + 1})', name, f'"s{number}"'
        else:
            kind, expression = value_kinds.any_value(chance, number)
            value = expression
        if may_be_on_stack and chance.random() < 0.2:
            kind, expression = f"ref {kind}", f"ref Kept<{kind}>.Put({expression})"
        return kind, expression, name, value

    def _case(self, number):
        chance, pick = self._chance, self._chance.choice
        form = pick(["static", "static", "class", "struct", "generic class", "generic struct", "generic", "async"])
        argument = self._any_type(0) if "generic" in form or (form == "async" and chance.random() < 0.3) else ""
        others = [self._struct] * 5 + [lambda: pick(SCALARS)]
        others += [lambda: pick(["T", "One<T>", "Two<T, float>", "ValueTuple<int, T>"])] * 3 * bool(argument)
        others += [lambda: f"ReadOnlySpan<{pick(SCALARS)}>"] * (form != "async" and self._major > 0)
        if chance.random() < (0.1 if self._major >= 6 else 0.7) and not argument:
            others = [lambda: pick(NUMBERS + REFERENCES + ["DayOfWeek"])]
        parameters, values = [], {}
        for at, name in enumerate(SHOWN):
            for kind in (pick(others)() for _ in range(pick([0, 1, 1, 2]))):
                given = re.sub(r"\bT\b", argument, kind)
                parameters.append((kind, f"p{len(parameters)}", f"default({given})"))
            kind, literal, path, value = self._shown(name, number * len(SHOWN) + at, may_be_on_stack=form != "async")
            values[path] = value
            parameters.append((kind, name, literal))
        result = pick(others)()
        plain = {*SCALARS, *REFERENCES}
        has_structs = bool(argument) or not plain.issuperset([result, *(kind for kind, _, _ in parameters)])

        body = f"{{ return default({result}); }}"
        if self._rich and form != "async":
            result, literal, path, value = self._shown("return", number, may_be_on_stack=True)
            values[path], body = value, f"{{ GC.Collect(); return {literal}; }}"
        if form == "async":
            kept = ", ".join(name for _, name, _ in parameters)
            result, body = "async Task", f"{{ await Task.CompletedTask; GC.KeepAlive(new object[] {{ {kept} }}); }}"
        static = form in ("static", "async") or ("generic" in form and chance.random() < 0.5)
        on_method = form in ("generic", "async") and argument
        of_method, of_type = ("<T>", "") if on_method else ("", "<T>" if argument else "")
        signature = f"{result} Run{of_method}({', '.join(f'{kind} {name}' for kind, name, _ in parameters)})"
        method = f"[MethodImpl(MethodImplOptions.NoInlining)] public {'static ' * static}{signature} {body}"
        declaration = f"{'struct' if 'struct' in form else 'class'} Case{number}{of_type} {{ {method} }}"
        owner = f"Case{number}{of_type.replace('T', argument)}"
        call = f"{owner if static else f'new {owner}()'}.Run{of_method.replace('T', argument)}"
        call += f"({', '.join(literal for _, _, literal in parameters)})"
        return Case(number, declaration, call, values, has_structs and (form != "async" or not self._major))


def check(folder, version, *, count, rich=False):
    """`version` may be "mono". Each runtime gets cases of its own."""
    major = 0 if version == "mono" else int(version.partition(".")[0])
    generator = Generator(f"{version} {count}", count, major, rich)
    cold = count // 16 * debug_registers() if major >= 6 else 0
    with _start(generator.write(folder), version, major) as target:
        outcome = probe_all(target, generator.cases, cold=cold, at_once=debug_registers() // (1 + rich))
    print(f"{outcome.right} arguments right, {len(outcome.refused)} refused, {len(outcome.wrong)} wrong")
    assert outcome.wrong == [], outcome.wrong
    assert outcome.right > 0
    if major >= 6:
        assert outcome.share_refused < 0.05
    else:
        assert [case.call for case in outcome.refused if not case.has_structs] == []


def _start(source, version, major):
    if not major:
        return start_mono(compile_for_mono(source), "--jitmap")
    dll = dotnet.compile_csharp(source, framework=version if major >= 6 else "2.1")
    variables = {"COMPlus_PerfMapEnabled": "1"} if major < 3 else {}  # it has no other way to tell its code
    return Target(dotnet.dotnet_command(dll, version), dotnet.environment(**variables))


class Outcome(NamedTuple):
    right: int  # arguments
    refused: list[Case]  # once for each argument
    wrong: list[str]

    @property
    def share_refused(self):
        return len(self.refused) / (self.right + len(self.refused) + len(self.wrong))


def probe_all(target, cases, *, cold, at_once):
    """Probes the cases a few at a time, as the command does. The first `cold` are compiled while they are probed."""
    target.ask(" ".join(str(case.number) for case in cases[cold:]))
    right, refused, wrong = 0, [], []
    with Process(target.pid) as process, TraceSession(SymbolOptions(), StackOptions()) as session:
        traced = session.attach(process)
        for first in range(0, len(cases), at_once):
            batch = cases[first : first + at_once]
            seen = _probe(target, traced, session, batch)
            printed = target.ask(" ".join(str(case.number) for case in batch)).split("|")
            for case, values in zip(batch, printed, strict=True):
                for name, value in zip(case.values, values.split(";"), strict=True):
                    shown = seen.get(case.number, {}).get(name, set()) - {"[unreadable]", "[no result]"}
                    right += shown == {value}
                    refused += [case] * (not shown)
                    wrong += [f"{name} is {value} and not {shown} in {case.call}"] * bool(shown - {value})
    return Outcome(right, refused, wrong)


def _probe(target, traced, session, batch):
    """The values of each argument, by case."""
    patterns = [MethodPattern(f"Signatures!Case{case.number}::Run") for case in batch]
    request = ProbeRequest(patterns, arguments=list({path: None for case in batch for path in case.values}))
    unwinder = session.need_unwinder()
    with unwinder.temporary_programs():
        try:
            run = ProbeRun(Prober(request, traced, unwinder), session, request.max_rate)
        except Error as error:
            assert "depends on the layout of" in str(error)
            return {}
        run.arm()
        for _first_and_then_armed_for_certain in range(2):
            target.ask(" ".join(str(case.number) for case in batch))
            Run(run).poll()
        run.disarm()
        methods = Run(run).drain().methods
    return {
        int(method.name.removeprefix("Case").partition("::")[0].partition("`")[0]): {
            name: {value.text for value in values} for name, values in method.arguments.items()
        }
        for method in methods
    }
