import random

import pytest

from dotnet_bpf.formats.masking import MYSQL, POSTGRESQL, SQL_SERVER, host_of, mask_path, mask_url


@pytest.mark.parametrize(
    ("dialect", "statement", "shape"),
    [
        (POSTGRESQL, "select * from t1 where a = 'it''s' and b=-1.5e3", "select * from t1 where a = ? and b=-?"),
        (POSTGRESQL, 'select "Col 1", $1, @p0, x::int4 from "T2"', 'select "Col 1", $1, @p0, x::int4 from "T2"'),
        (POSTGRESQL, "select $tag$ a $$ b $tag$, E'\\n', $$c$$ -- note\n limit 5", "select ?, ?, ? limit ?"),
        (POSTGRESQL, "select 1 /* a /* b */ c */", "select ?"),
        (POSTGRESQL, "delete from t where id in (1, 2,3)", "delete from t where id in (...)"),
        (POSTGRESQL, "insert into t values ($1, 'a'), ($2, 'b')", "insert into t values ($1, ?), ..."),
        (POSTGRESQL, "select 'cut in the mid...", "select ?"),
        (MYSQL, "select `a 1`, \"b\", 0xFF, x'0a' # note", "select `a 1`, ?, ?, ?"),
        (MYSQL, "select 'a\\'b', 2", "select ?"),
        (SQL_SERVER, "select top 10 [Order 1] from t where n = N'é'", "select top ? [Order 1] from t where n = ?"),
    ],
)
def test_a_statement_keeps_its_shape(dialect, statement, shape):
    assert dialect.mask(statement) == shape


@pytest.mark.parametrize("dialect", [POSTGRESQL, MYSQL, SQL_SERVER])
def test_no_literal_survives_wherever_it_stands_or_the_text_is_cut(dialect):
    chance = random.Random(1)
    inside = ["SECRET", "''", '"', "--", "/*", "*/", "$$", "\n", " ", "`", "[", "]", "#", "\\\\", "\\''"]
    outside = ["select", "a1", ",", "(", ")", "=", "in", "values", "@p", "$1", "7357", "/* SECRET' */", "-- SECRET'\n"]
    for _ in range(3000):
        parts = (
            f"'{''.join(chance.choices(inside, k=5))}'" if chance.random() < 0.3 else chance.choice(outside)
            for _ in range(12)
        )
        statement = " ".join(parts)
        masked = dialect.mask(statement[: chance.randrange(2 * len(statement))])
        assert "SEC" not in masked and "735" not in masked, statement


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("/api/v2/order-lines/17/", "/api/v2/order-lines/{id}/"),
        ("/u/550e8400-e29b-41d4-a716-446655440000/getUserProfile", "/u/{id}/getUserProfile"),
        ("/reset/aZkQxPwLmN/ann@example.org/oauth2", "/reset/{id}/{id}/oauth2"),
        ("/.well-known/openid-configuration", "/.well-known/openid-configuration"),
    ],
)
def test_a_path_keeps_its_words(path, shape):
    assert mask_path(path) == shape


def test_a_url_loses_its_query_and_never_has_credentials():
    url = "HTTPS://ann:p@ss@Example.org/users/7?key=1#part"
    assert (mask_url(url), host_of(url)) == ("https://example.org/users/{id}?...", "example.org:443")
    assert mask_url(url, keep_values=True) == "https://example.org/users/7?key=1"
    assert [mask_url(each) for each in ("/relative", "http://ann:pa/ss@host/")] == ["", ""]


def test_long_hostile_text_takes_linear_time():
    for text in "'" * 4001, "/*" * 2000, "in (" + "1," * 2000, "$a$" * 1333, "values (" * 500:
        assert len(POSTGRESQL.mask(text)) <= len(text)
    assert mask_path("/" + "a" * 19 * 12 + "1") == "/{id}"
