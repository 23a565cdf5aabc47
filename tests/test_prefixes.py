"""Keys whose hashing resumes after a shared prefix."""

import random
import threading

import pytest
from support import Clock, chat, compiled_only, encode

from fastcache import LLMCache, request_key

pytestmark = compiled_only


def turns(rng, count, opening="shared " * 1500):
    messages = [{"role": "system", "content": opening}]
    for _ in range(count):
        messages = [
            *messages,
            {"role": "user", "content": rng.randbytes(rng.randrange(4000)).hex()},
        ]
        yield chat(messages=messages, tools=[{"name": "f", "description": "d" * 5000}])


def check(cache, request, scope="a"):
    assert cache.lookup("chat", request, scope=scope).key == request_key(
        "chat", request, scope=scope
    )


def held(cache):
    return cache.stats()["bytes"]


@pytest.mark.parametrize("max_bytes", [2**20, 2**22, 2**28])
def test_keys_are_those_of_a_plain_hash(max_bytes):
    cache, rng = LLMCache(max_bytes=max_bytes), random.Random(1)
    for requests in zip(*(turns(rng, 25) for _ in range(8)), strict=True):
        for request in requests:
            text = bytearray(encode(request))
            check(cache, rng.choice([request, bytes(text)]), rng.choice("ab"))
            # One changed byte, anywhere, before blocks that are all known.
            if chr(text[at := rng.randrange(len(text))]) in "abcdef" and text[at + 9] != 34:
                text[at] = ord("x")
                for _ in range(3):
                    check(cache, bytes(text))
        assert held(cache) <= max_bytes // 8


def test_equal_blocks_in_other_places_are_not_confused():
    cache = LLMCache()
    for length in [*range(8000, 50_000, 4096)] * 4:
        for start in "ab":
            check(cache, chat(start + "x" * length))


def test_threads_share_blocks():
    cache, requests, checked = LLMCache(max_bytes=2**22), list(turns(random.Random(1), 40)), []

    def work():
        for request in requests * 3:
            check(cache, request)
        checked.append(cache.purge(scope="a"))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert checked == [0] * 4


def test_only_text_that_a_scope_has_repeated_is_kept():
    cache, rng = LLMCache(), random.Random(1)
    for n in range(50):
        check(cache, chat(rng.randbytes(20_000).hex()))
        check(cache, chat("x" * 40_000), scope=str(n))
    assert held(cache) == 0
    for request in turns(rng, 30):
        check(cache, request)
    assert 0.7 < held(cache) / len(encode(request)) < 1.3


def test_a_shared_opening_does_not_bring_in_what_follows_it():
    cache, rng = LLMCache(), random.Random(1)
    for _ in range(50):
        check(cache, chat("shared " * 3000 + rng.randbytes(20_000).hex()))
    assert 15_000 < held(cache) < 30_000


@pytest.mark.parametrize("erase", [LLMCache.clear, lambda cache: cache.purge(scope="a")])
def test_an_erasure_drops_the_blocks(erase):
    cache = LLMCache(clock=Clock())
    for request in turns(random.Random(1), 10):
        check(cache, request)
    assert held(cache) > 0
    erase(cache)
    assert held(cache) == 0


def test_redis_mode_keeps_no_prompt(server):
    with LLMCache(redis=server.url, mode="redis") as cache:
        for request in turns(random.Random(1), 10):
            check(cache, request)
        assert held(cache) == 0
