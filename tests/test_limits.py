"""Extreme input, in a child process with caps on memory and processor time."""

import pytest
from extremes import SHAPES, TEXTS
from support import in_child, measures_memory

import fastcache

pytestmark = measures_memory
SIZE = 1_000_000 if fastcache.COMPILED else 100_000
CAPPED = """
    import resource, sys
    from extremes import SHAPES, TEXTS
    from fastcache import LLMCache, canonical_json, request_key
    from support import status
    cache, name, size = LLMCache(cache_sampled=True), sys.argv[1], int(sys.argv[2])

    def cap(megabytes, seconds):
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + megabytes * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
"""


@pytest.mark.parametrize("name", SHAPES)
def test_large_values_and_their_text(name):
    code = """
    value = SHAPES[name](size)
    cap(600, 30)
    text = canonical_json(value)
    print(status(cache, value), request_key("chat", text, scope="a") == request_key("chat", value, scope="a"))
    """
    assert in_child(CAPPED + code, name, SIZE) == "miss True"


@pytest.mark.parametrize("name", TEXTS)
def test_large_texts(name):
    code = """
    text = TEXTS[name](size)
    cap(600, 30)
    print(status(cache, text))
    """
    assert in_child(CAPPED + code, name, SIZE) == ("invalid" if "repeated" in name else "miss")


def test_input_past_the_limits_is_refused_without_a_copy():
    code = """
    huge, deep = "x" * 2**28, b"[" * 2**20
    requests = [huge, huge.encode(), bytearray(2**28), {"a": huge}, {"a": 1 << 2**29}, deep]
    cap(16, 10)
    print(*{status(cache, request) for request in requests})
    """
    assert in_child(CAPPED + code, "", 0) == "too_large"


def test_a_small_value_that_unfolds_without_end_is_refused():
    code = """
    bomb = ["x" * 200]
    for _ in range(100):
        bomb = [bomb, bomb]
    cap(600, 30)
    print(status(cache, {"a": bomb}))
    """
    assert in_child(CAPPED + code, "", 0) == "too_large"
