"""Requests in the shapes that make a careless parser slow, at any size."""

import random


def members(n):
    names = [f"a shared beginning {i}" for i in range(n)]
    random.Random(1).shuffle(names)
    return dict.fromkeys(names, 1)


def nested_out_of_order(n):
    value = "x" * 10 * n
    for _ in range(250):
        value = {"b": value, "a": 1}
    return value


SHAPES = {
    "members": members,
    "deep nesting out of order": nested_out_of_order,
    "all escapes": lambda n: {"a": '\x01"\\\né😀' * n},
    "a huge integer": lambda n: {"a": 1 << 3 * n},
    "many floats": lambda n: {"a": [i * 1.1e-30 for i in range(n)]},
    "many messages": lambda n: {"messages": [{"content": [{}]}] * n},
}
TEXTS = {
    "a huge fraction": lambda n: b'{"a":0.%b1}' % (b"123456789" * n),
    "a huge exponent": lambda n: b'{"a":1e-%b}' % (b"123456789" * n),
    "repeated names": lambda n: b'{"extra_body":{%b"":0}%b}' % (b'"":0,' * n, b',"store":0' * n),
}
