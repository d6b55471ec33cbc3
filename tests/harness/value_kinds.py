"""Random C# values of every kind that a probe can show, and types that hold them, for the generated signatures."""

import uuid

_HOLDERS = """
class Box<T> { public byte Before; public T Item; }
class Secret<T> { public bool Flag; T hidden; protected Secret(T value) { hidden = value; } public T Item => hidden; }
class Heir<U, T> : Secret<T> { public U Extra; public Heir(T value) : base(value) { } }
class Auto<T> { public string Name { get; set; } public T Item { get; set; } }
class Chain<T> { public Box<T> Next; public T Item => Next.Item; }
struct Beside<U, T> { public U Other; public T Item; }
static class Kept<T> { public static ref T Put(T value) => ref new[] { value }[0]; }
"""
SHOW = """
static class Invariant
{
    public static string Show(object value)
    {
        var culture = System.Globalization.CultureInfo.InvariantCulture;
        if (value == null) return "null";
        if (value is bool) return (bool)value ? "true" : "false";
        if (value is DateTime || value is DateTimeOffset || value.GetType().Name.EndsWith("Only"))
            return ((IFormattable)value).ToString("O", culture);
        return value is IFormattable ? ((IFormattable)value).ToString(null, culture) : value.ToString();
    }
}
"""
DECLARATIONS = _HOLDERS + SHOW
_LAST_TICK, _DAY = 3155378975999999999, 864 * 10**9


def simple_value(chance, number):
    """A type and an expression, of a kind that every runtime can show."""
    value = 1000 + 7 * number
    kinds = [("int", value), ("long", f"{-value << 32}L"), ("short", f"(short)({-1 - number % 999})")]
    kind, expression = chance.choice([*kinds, ("string", f'"s{value}"'), ("Tiny", "Tiny.Some")])
    return kind, str(expression)


def any_value(chance, number, *, floats=False):
    ticks, word = chance.randrange(_DAY, _LAST_TICK - _DAY), lambda: chance.randrange(-(2**31), 2**31)
    span = chance.choice([chance.randrange(-(2**63), 2**63), chance.randrange(10**10), 10**7 * chance.randrange(10**6)])
    digits = f"{word()}, {chance.choice([0, word()])}, {chance.choice([0, word()])}"
    kinds = [
        simple_value(chance, number),
        ("Guid", f'new Guid("{uuid.UUID(int=chance.getrandbits(128))}")'),
        ("DateTime", f"new DateTime({ticks}L, DateTimeKind.{chance.choice(['Utc', 'Unspecified'])})"),
        ("DateTimeOffset", f"new DateTimeOffset({ticks}L, TimeSpan.FromMinutes({chance.randint(-840, 840)}.0))"),
        ("TimeSpan", f"new TimeSpan({span}L)"),
        ("decimal", f"new decimal({digits}, {chance.choice(['true', 'false'])}, {chance.randrange(29)})"),
        ("DateOnly", f"DateOnly.FromDayNumber({ticks // _DAY})"),
        ("TimeOnly", f"new TimeOnly({ticks % _DAY}L)"),
    ]
    real = f"{chance.uniform(-10, 10):.{chance.choice([0, 2, 16])}f}e{chance.randint(-20, 20)}"
    kinds += [("double", f"{real}d"), ("float", f"{real}f")] * 2 * floats
    kind, expression = chance.choice(kinds)
    if kind != "string" and chance.random() < 0.25:
        return f"{kind}?", f"({kind}?)({chance.choice([expression, expression, 'null'])})"
    return kind, expression


def held_value(chance, number):
    """A type with a member `Item`, an expression of that type, and one for the item."""
    in_memory = chance.random() < 0.6
    kind, item = any_value(chance, number, floats=in_memory)
    other = chance.choice(["byte", "int", "double", "string", "Guid"])
    if not in_memory:
        holder = f"Beside<{other}, {kind}>"
        return holder, f"new {holder} {{ Item = {item} }}", item
    box, large = f"new Box<{kind}> {{ Item = {item} }}", f"Beside<Guid, {kind}>"
    return chance.choice(
        [
            (f"Box<{kind}>", box, item),
            (f"Auto<{kind}>", f"new Auto<{kind}> {{ Item = {item} }}", item),
            (f"Heir<{other}, {kind}>", f"new Heir<{other}, {kind}>({item})", item),
            (f"Chain<{kind}>", f"new Chain<{kind}> {{ Next = {box} }}", item),
            (f"Chain<{kind}>", f"new Chain<{kind}> {{ Next = new Box<{kind}>[] {{ {box}, null }}[1] }}", "null"),
            (large, f"new {large} {{ Item = {item} }}", item),
        ]
    )
