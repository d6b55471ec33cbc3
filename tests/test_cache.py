from pathlib import Path

import pytest

from dotnet_bpf import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.location().startswith(str(tmp_path))
    return Path(cache.location())


def test_a_value_is_built_once_for_each_kind_and_key():
    assert cache.cached("kind", "key", lambda: b"first") == b"first"
    assert cache.cached("kind", "key", lambda: b"second") == b"first"
    assert cache.load("kind", "other") is cache.load("other", "key") is None


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.store("kind", "key", b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("kind", "key", lambda: b"second") == b"second"


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    cache.store("kind", "key", b"first")
    folder.chmod(0o777)
    assert cache.load("kind", "key") is None
    assert not cache.is_usable()


def test_old_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 350)
    for key in "abcdef":
        cache.store("kind", key, bytes(100))
    assert len(list(folder.iterdir())) == 3
    assert cache.load("kind", "f") == bytes(100)
