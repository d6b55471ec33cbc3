import random
import tracemalloc

from dotnet_bpf.symbols.jit.code_table import GRACE_NS, MAX_CODE_BYTES, CodeTable


def test_an_address_has_the_owner_of_its_time():
    table = CodeTable()
    table.add(0x1000, 0x40, "first", 10)
    assert table.remove(0x1000, 20)
    table.add(0x1020, 0x40, "second", 30)
    assert [table.find(0x1030, time) for time in (5, 15, 25, 35, 0)] == [None, "first", None, "second", "second"]
    assert table.find(0x1000) == "first"
    assert list(table) == ["second"]


def test_reuse_counts_only_where_a_stack_saw_the_older_code():
    table = CodeTable()
    table.add(0x1000, 0x10, "sampled", 10)
    table.mark_used([0x1008], 15)
    table.add(0x1010, 0x10, "its neighbour", 20)
    table.add(0x1000, 0x10, "sampled", 25)
    assert table.reused == 0
    table.add(0x1000, 0x10, "its successor", 30)
    assert table.reused == 1


def test_events_may_come_out_of_order():
    table = CodeTable()
    table.add(0x1000, 0x40, "second", 30)
    table.add(0x1000, 0x40, "first", 10)
    assert not table.remove(0x1000, 20)
    assert [table.find(0x1000, time) for time in (15, 35)] == ["first", "second"]


def test_the_newest_wins_as_in_a_plain_list():
    chance, table, plain = random.Random(3), CodeTable(), []
    for time in range(1, 600):
        start, size = chance.randrange(1 << 20), chance.choice((1, 40, 3000, 150_000))
        table.add(start, size, time, time)
        plain = [row for row in plain if row[1] <= start or start + size <= row[0]] + [(start, start + size, time)]
    assert list(table) == [time for *_, time in sorted(plain)]
    for address in (start + step for start, end, _ in plain for step in (-1, 0, end - start - 1, end - start)):
        assert table.current(address) == next((time for start, end, time in plain if start <= address < end), None)


def test_churn_keeps_memory_flat_and_the_names_that_stacks_need():
    table, step = CodeTable(), GRACE_NS // 500

    def churn(numbers):
        for number in numbers:
            table.add(0x1000 + number % 50 * 0x100, 0x40, number, number * step)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    churn(range(1, 8))
    table.mark_used([0x1710], 7 * step)
    early, late = churn(range(8, 2000)), churn(range(2000, 12_000))
    tracemalloc.stop()
    assert late < 1.2 * early
    assert (table.find(0x1710, 7 * step), table.find(0x1610, 6 * step)) == (7, None)


def test_impossible_code_is_counted_and_left_out():
    table = CodeTable()
    table.add(0x1000, MAX_CODE_BYTES + 1, "huge")
    table.add(2**64 - 1, 2, "wraps")
    table.add(0x1000, 1, "before time", -1)
    assert (list(table), table.refused) == ([], 3)
