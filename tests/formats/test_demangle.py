import pytest

from dotnet_bpf.formats.elf.demangle import short_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("_ZN3WKS7gc_heap10mark_phaseEii", "WKS::gc_heap::mark_phase"),
        ("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector::size"),
        ("_Z3maxIiEPKT_S2_S2_", "max"),
        ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
        ("_ZN3FooclEi", "Foo::operator()"),
        ("_ZN3FoolsEi", "Foo::operator<<"),
        ("_ZNK3FoocvbEv", "Foo::operator bool"),
        ("_Znam", "operator new[]"),
        ("_ZN3Foo4nameB5cxx11Ev", "Foo::name"),
        ("_ZThn8_N3Foo3runEv", "Foo::run"),
        ("_Z3fooi.cold", "foo"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_Zinvalid", "_Zinvalid"),
    ],
)
def test_short_names(symbol, name):
    assert short_name(symbol) == name


def test_a_name_that_would_fill_the_memory_stays_mangled():
    doubling = "".join(f"S_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert short_name(f"_Z1f1AIiiE{doubling}") == f"_Z1f1AIiiE{doubling}"
