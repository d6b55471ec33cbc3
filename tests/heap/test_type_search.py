import pytest

from dotnet_bpf.errors import Error
from dotnet_bpf.heap.type_search import find_types

NAMES = ["App.Order", "App.Order[]", "App.BackOrder", "Sys.List<App.Order>", "Sys.List<Sys.Int32>", "App.Tree+Node"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("App.Order", [0]),
        ("Order", [0]),
        ("order", [0]),
        ("Order[]", [1]),
        ("*Order", [0, 2]),
        ("List", [3, 4]),
        ("List<Order>", [3]),
        ("List`1[App.Order]", [3]),
        ("Node", [5]),
        ("Tree.Node", [5]),
    ],
)
def test_a_name_may_be_short(text, found):
    assert find_types(text, NAMES) == {NAMES[number] for number in found}


def test_no_match_lists_the_nearest():
    with pytest.raises(Error, match=r"nearest are App\.Order"):
        find_types("Ordre", NAMES)
