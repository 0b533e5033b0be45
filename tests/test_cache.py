import os
import random
from pathlib import Path

import pytest

from tinykiln.cache import Cache, cache_key


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path))
    return Cache("things")


def test_an_entry_that_was_cut_short_or_changed_is_missing(cache):
    rng = random.Random(0)
    content = rng.randbytes(100)
    cache.write("key", content)
    assert cache.read("key") == content
    entry = cache.directory / "key"
    whole = entry.read_bytes()
    for position in range(len(whole)):
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.randrange(8)
        for damaged in (whole[:position], flipped):
            entry.write_bytes(damaged)
            assert cache.read("key") is None


def test_an_entry_is_not_returned_under_another_key(cache):
    cache.write("one", b"1")
    (cache.directory / "one").rename(cache.directory / "two")
    assert cache.read("two") is None


def test_a_cache_that_cannot_be_written_fails_no_run(cache):
    (cache.directory / "key").mkdir()
    cache.write("key", b"1")
    assert cache.read("key") is None


def test_only_entries_that_nobody_has_read_for_long_are_removed(cache):
    cache.write("read", b"1")
    cache.write("unread", b"2")
    for entry in cache.directory.iterdir():
        os.utime(entry, (0, 0))
    cache.read("read")
    cache.write("new", b"3")
    assert {entry.name for entry in cache.directory.iterdir()} == {"read", "new"}


def test_a_key_tells_facts_apart_but_not_the_order_of_a_mapping():
    facts = [("ab", "c"), ("a", "bc"), (1,), ("1",), (None,), (Path("a"),), (Path("b"),)]
    assert len({cache_key(*each) for each in facts}) == len(facts)
    assert cache_key({"a": 1, "b": 2}) == cache_key({"b": 2, "a": 1})
