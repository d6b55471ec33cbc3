from dotnet_bpf.probe.values.convention import Place, Storage, place_arguments
from dotnet_bpf.probe.values.shapes import Kind, Shape, automatic_offsets, struct_of

LONG, INT, BYTE = (Shape(Kind.SIGNED, "", size, size) for size in (8, 4, 1))
DOUBLE, STRING = Shape(Kind.FLOAT, ""), Shape(Kind.STRING, "")
PAIR, WIDE, MIXED = (struct_of("", fields, sequential=True) for fields in ([LONG] * 2, [LONG] * 3, [DOUBLE, INT]))


def register(number):
    return Place(Storage.REGISTER, number)


def places(parameters, returns=None, this=False, context=False):
    return place_arguments(parameters, returns, has_this=this, has_generic_context=context)


def test_floats_take_no_integer_register_and_the_seventh_integer_is_on_the_stack():
    found = places([LONG, STRING, DOUBLE, STRING, LONG, LONG, LONG], this=True)
    assert (found[3], found[5], found[6]) == (register(3), register(5), Place(Storage.STACK, 8))


def test_hidden_arguments_come_first():
    assert places([LONG], WIDE, this=True, context=True) == [register(3)]
    assert places([LONG], PAIR) == [register(0)]


def test_structs_are_split_or_copied():
    assert places([PAIR, WIDE, MIXED, LONG])[3] == register(3)
    assert places([LONG] * 5 + [PAIR, INT, INT])[5:] == [Place(Storage.STACK, 8), register(5), Place(Storage.STACK, 24)]


def test_an_unknown_size_hides_what_follows():
    opaque = Shape(Kind.STRUCT, "Vector", 0)
    assert places([INT, opaque, INT]) == [register(0), opaque, opaque]
    assert places([INT], opaque) == [opaque]


def test_the_runtime_orders_fields_by_kind_and_size():
    assert automatic_offsets([INT, PAIR, BYTE, LONG, STRING, INT]) == [16, 32, 24, 8, 0, 20]
    assert struct_of("", [BYTE, LONG, BYTE], sequential=True).size == 24
    assert struct_of("", [BYTE, STRING, BYTE], sequential=True).size == 16
