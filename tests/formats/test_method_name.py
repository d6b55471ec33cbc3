import random

import pytest

from dotnet_bpf.formats.method_name import format_name, method_from_event, parse_name
from dotnet_bpf.model import Method, Tier

LIST = "System.Collections.Generic.List`1"


@pytest.mark.parametrize(
    ("text", "method", "tier"),
    [
        ("int32 [app] A.B::Hot(int32)", Method("app", "A.B", "Hot", "", "(int32)", "int32"), Tier.UNKNOWN),
        (
            "instance !0 [app] A.Box`1[System.__Canon]::Get()[QuickJitted]",
            Method("app", "A.Box`1", "Get", "[System.__Canon]", "()", "instance !0"),
            Tier.TIER0,
        ),
        (
            f"void [app] A+In::N(int32&,int32[0...,0...],class [System.Collections]{LIST}<string>)[OptimizedTier1OSR]",
            Method("app", "A+In", "N", "", f"(int32&,int32[,],{LIST}<string>)", "void"),
            Tier.OSR,
        ),
        (
            "int32[] [Anonymously Hosted Assembly] dynamicClass::two words(valuetype Interop/Sys/Status&)[Optimized]",
            Method("Anonymously Hosted Assembly", "dynamicClass", "two words", "", "(Status&)", "int32[]"),
            Tier.OPTIMIZED,
        ),
        (
            "void [a] A+<I<K\\,V>-Get>d__3::I<K,V>.M(valuetype G& modreq([b]I),method unmanaged void *(int32))[PreJIT]",
            Method("a", "A+<I<K,V>-Get>d__3", "I<K,V>.M", "", "(G&,fnptr)", "void"),
            Tier.READY_TO_RUN,
        ),
        (
            "System.__Canon /* MT: 0x00007FE4ECE575E8 */ [c] dynamicClass::IL_STUB_UnboxingStub()",
            Method("c", "dynamicClass", "IL_STUB_UnboxingStub", "", "()", "System.__Canon"),
            Tier.UNKNOWN,
        ),
        (
            "System.Int32 A.B::Add(System.String, System.Int64[])",  # crossgen2
            Method("", "A.B", "Add", "", "(string,int64[])", "int32"),
            Tier.UNKNOWN,
        ),
        ("[app]A.B::Run()", Method("app", "A.B", "Run", "", "()"), Tier.UNKNOWN),
        ("A.B::Renamed", Method("", "A.B", "Renamed"), Tier.UNKNOWN),
        ("stub<12> GenerateLookupStub<X>", Method("", "", "stub GenerateLookupStub<X>"), Tier.STUB),
        ("stub ReportStubBlock<Unknown>", Method("", "", "stub ReportStubBlock<Unknown>"), Tier.STUB),
    ],
)
def test_the_spellings_of_coreclr_and_crossgen(text, method, tier):
    assert parse_name(text) == (method, tier)
    assert parse_name(format_name(method, tier))[0][:5] == method[:5]


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        ("Demo.P:Main (string[])", "Demo.P::Main(string[])"),
        ("Demo.P:.cctor ()", "Demo.P::.cctor()"),
        ("string:Replace (single,intptr,byte*)", "System.String::Replace(float32,native int,uint8*)"),
        ("Demo.Box`1/Inner<string>:Gen<int> (int&,int[,])", "Demo.Box`1+Inner[System.String]::Gen(int32&,int32[,])"),
        ("Demo.P/<Main>c__AnonStorey0:<>m__0 ()", "Demo.P+<Main>c__AnonStorey0::<>m__0()"),
        ("(wrapper alloc) object:AllocSmall (long)", "System.Object::AllocSmall (wrapper alloc)(int64)"),
        ("generic_trampoline_jit", "generic_trampoline_jit"),
        ("(null)", "(null)"),
    ],
)
def test_the_spellings_of_mono(text, signature):
    assert parse_name(text)[0].signature == signature


def test_an_event_and_a_map_give_the_same_method():
    signature = "instance unsigned int8  (class System.String,wchar,int,unsigned int,value class Inner&)"
    mapped, _ = parse_name(
        "instance uint8 [a] B`1[System.Int32]::M(string,char,native int,native uint,valuetype O/Inner&)"
    )
    assert method_from_event("a", "B`1[System.Int32]", "M", signature, 0x06000007) == mapped._replace(token=0x06000007)


def test_a_name_cannot_add_a_line_to_a_map():
    assert format_name(Method("a", "T", "x\n1 1 y\r"), Tier.TIER1) == "void [a] T::x?1 1 y?[OptimizedTier1]"


def test_any_text_gives_a_name():
    choose = random.Random(1)
    pieces = [*"[]()<>,/+\\ :`!*", "::", "class ", "method ", "stub ", "(wrapper ", "System.Int32", "a", "é"]
    for _ in range(5000):
        text = "".join(choose.choices(pieces, k=choose.randrange(1, 14)))
        assert isinstance(parse_name(text)[0].signature, str)
        assert method_from_event("a", text, "M", text, 1).name == "M"
