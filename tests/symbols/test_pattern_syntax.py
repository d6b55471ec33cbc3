import contextlib
import random

import pytest

from dotnet_bpf.errors import UsageError
from dotnet_bpf.formats.method_name import parse_name
from dotnet_bpf.symbols.pattern.matching import MethodPattern

METHODS = {
    key: parse_name(f"void {text}")[0]
    for key, text in {
        "add": "[Shop] App.Cart::Add(string,int32)",
        "add0": "[Shop] App.Cart::Add()",
        "addall": "[Shop] App.Cart::AddAll(System.Collections.Generic.List`1<App.Item>,uint8[])",
        "other": "[Other.Lib] Lib.MyCart::Add(int64&,System.Nullable`1<float64>)",
        "ctor": "[Shop] App.Cart::.ctor(System.Decimal,native int)",
        "getter": "[Shop] App.Cart::get_Total()",
        "nested": "[Shop] App.Cart+Line::Price(valuetype App.Cart/Line,char*)",
        "lambda": "[Shop] App.Cart+<>c::<Add>b__0_0(System.ValueTuple`2<int32,string>)",
        "box_int": "[Shop] App.Box`1[System.Int32]::Put(!0)",
        "box_any": "[Shop] App.Box`1[System.__Canon]::Put(!0)",
        "box2": "[Shop] App.Box`2+In[System.Int32,System.Int32]::Map(!!0[],int32[0...,0...])",
        "explicit": "[Shop] App.Bag::System.Collections.Generic.ICollection<T>.Clear()",
        "unicode": "[Shop] Top::Größe計算()",
    }.items()
}


def matched(text, regex=False):
    pattern = MethodPattern(text, regex)
    return " ".join(key for key, method in METHODS.items() if pattern.matches(method))


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        ("add add0", ["App.Cart::Add", "Cart::Add", "Cart.Add", "App.Cart.Add", "Shop!Add", "shop.dll!Cart:Add"]),
        ("add add0 other", ["Add", "*Cart::Add", "*::Add", "::Add", " *Cart :: Add "]),
        ("other", ["Other.*!Add", "Add(ref long, double?)", "Add(out Int64 id, Nullable<double>)", "Add(int64&,*)"]),
        ("add", ["Add(string, int)", "Add(string,int32)", "Add(System.String sku, Int32 count = 1)", "Add(string?,*)"]),
        ("add0", ["Cart.Add()", "Cart.Add ( )"]),
        ("addall", ["AddAll(List<Item>, params byte[])", "AddAll(List,unsigned int8[])", "Add*(*Li*, *)"]),
        ("addall", ["AddAll(class [System.Collections]System.Collections.Generic.List`1<class App.Item>,uint8[])"]),
        ("add add0 addall", ["Cart.Add*", "Cart::A*"]),
        ("add add0 addall ctor getter", ["App.Cart::*"]),
        ("ctor", ["Cart::.ctor", "Cart..ctor", ".ctor(decimal, nint)", ".ctor(*, native int)"]),
        ("getter", ["Cart.get_Total"]),
        ("nested", ["Cart+Line::Price", "Cart.Line.Price", "Cart/Line::Price", "Line.Price(Cart.Line, char*)"]),
        ("lambda", ["Cart+<>c::<Add>b__0_0", "*<Add>*", "*::*((int, string))", "<Add>b*((int id, string name) pair)"]),
        ("box_int box_any", ["Box.Put", "Box`1::Put", "Box<T>.Put(T)", "Box<>::Put(!0)"]),
        ("box_int", ["Box<int>.Put", "App.Box`1[System.Int32]::Put(!0)"]),
        ("box_any", ["Box<string>.Put", "Box<App.Item>.Put", "App.Box`1[System.__Canon]::Put"]),
        ("box2", ["Box.In.Map", "Box<K, V>.In.Map<U>(U[], int[,])", "Box`2+In::Map(!!0[],int32[0...,0...])"]),
        ("explicit", ["Bag::System.Collections.Generic.ICollection<T>.Clear", "Bag::*Clear"]),
        ("unicode", ["Top.Größe計算", "Grö*"]),
        ("", ["art::Add", "Cart::Ad", "pp.Cart.Add", "App::Cart", "Cart", "cart.add", "Lib!Add", "Box`2::Put"]),
        (
            "",
            [
                "Add(string)",
                "Add(int,string)",
                "Add(long,double?)",
                "Add(string,int?)",
                "Price(*,char)",
                "Box<long>.In.Map",
            ],
        ),
    ],
)
def test_spellings(expected, texts):
    assert {text: matched(text) for text in texts} == dict.fromkeys(texts, expected)


def test_a_regular_expression_sees_the_parameters_if_it_asks_for_them():
    assert matched(r"^App\.Cart::Add(All)?$", regex=True) == "add add0 addall"
    assert matched(r"Add\(string", regex=True) == "add"


@pytest.mark.parametrize(("text", "regex"), [("", False), ("Cart::", False), ("Add(int", False), ("(", True)])
def test_nonsense_is_a_usage_error(text, regex):
    with pytest.raises(UsageError):
        MethodPattern(text, regex)


def test_any_text_is_a_pattern_or_a_usage_error():
    choose, accepted = random.Random(1), 0
    pieces = [*"[]()<>,./+\\ :`!*?&1", "::", "Cart", "Add", "int", "new", "`1"]
    for _ in range(1500):
        with contextlib.suppress(UsageError):
            matched("".join(choose.choices(pieces, k=choose.randrange(1, 9))))
            accepted += 1
    assert accepted > 500
