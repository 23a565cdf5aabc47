"""Fuzz targets for the three parsers. scripts/fuzz runs them; test_fuzz.py keeps them working."""

import contextlib
import sys

if __name__ == "__main__":
    import atheris

    instrumented = atheris.instrument_imports(include=["fastcache"])
else:
    instrumented = contextlib.nullcontext()

with instrumented:
    import fastcache
    from fastcache._apis import KINDS
    from fastcache._apis.vectors import join, split
    from fastcache._base import codec as _codec
    from fastcache._core.pure import canonical
    from fastcache._storage.journal import Filter
    from fastcache._storage.redis.envelope import HEADER_SIZE, Damaged, Header, Namespace

from provider import embeddings, events
from support import answer, chat, encode
from twins import Twins, outcome
from xxhash import xxh3_64_digest

twins = Twins(cache_streams=True)
names = Namespace("p")
remote = fastcache.DualCache(redis="redis://127.0.0.1:1")._tiers.remote  # it is never started


def json_text(data):
    """Both cores agree on it as JSON, as a request and as an answer, and the result is stable."""
    text = outcome(fastcache.canonicalize, data)
    assert text == outcome(canonical.canonicalize, data)
    kind = KINDS[len(data) % len(KINDS)]
    as_text = twins.agree(kind, data, answer())
    twins.agree(kind, b'{"store":false}', data)
    if text != "refused":
        value = outcome(_codec.loads, data)
        assert fastcache.canonicalize(text) == text == fastcache.canonical_json(value)
        assert isinstance(value, str) or twins.agree(kind, value, answer()) == as_text
        if items := split(data, [1, 2]):
            rejoined = split(join(items, None), [1, 2])
            assert [item.vector for item in rejoined] == [item.vector for item in items]


def envelope(data):
    """Only what `seal` wrote opens, and a header with a good checksum cannot make a read raise."""
    name = names.entry("k")
    names.is_covered(name, data[:HEADER_SIZE], Filter.of("a", None))
    for sealed in (data, data[:20] + xxh3_64_digest(data[28:]) + data[28:]):
        with contextlib.suppress(Damaged):
            if fields := names.open(name, sealed):
                assert names.seal(name, Header(*fields), sealed[HEADER_SIZE:]) == sealed
    own = remote._names.entry("k")
    fields = data[28:].ljust(HEADER_SIZE - 28)
    sealed = (
        remote._names.seal(own, Header(0, 0, 0, 0, *Filter()), b"")[:20]
        + xxh3_64_digest(fields)
        + fields
    )
    entry = remote.open("k", sealed, 0, "a", "m")
    assert entry is None or entry.body == sealed[HEADER_SIZE:]


def stream(data):
    """Both cores judge it alike, and a stream that is stored has its end and can be read."""
    for kind, end in (("chat", b"[DONE]"), ("responses", b"response"), ("messages", b"message")):
        request = chat(stream=True, store=False)
        if twins.agree(kind, request, data)[-1] is not None:
            assert end in data or b"\\u" in data
            assert data.endswith((b"\n", b"\r")) or not data.splitlines()[-1].startswith(b"data:")
            found = twins.engines[0].lookup(kind, request, scope="a")._answered(data, None, None)
            assert isinstance(found.json(), dict)


def _sse(*payloads):
    return b"".join(b"event: x\ndata: %b\n\n" % encode(payload) for payload in payloads)


SEEDS = {
    json_text: [
        encode(
            chat(
                "é\n😀" + "x" * 70, extra_body={"seed": 1}, tools=[{"properties": {"b": 1, "a": 2}}]
            )
        ),
        '{"é語😀":[1e21,-0.5,0.1234567890123456789,12345678901234567890,true,null]}'.encode(),
        encode(chat([{"image_url": {"url": "https://x"}}], stream=True, id=1)),
        answer(),
        embeddings({"input": ["a", "b"]}),
    ],
    envelope: [names.seal(names.entry("k"), Header(1, 2**50, 3, 4, *Filter.of("a", "m")), b"body")],
    stream: [
        b"".join(events("a", "b")),
        _sse(
            {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]}}]}
        )
        + b"".join(events()),
        _sse(
            {"type": "response.output_item.done", "item": {"type": "function_call"}},
            {"type": "response.completed", "response": {"status": "completed"}},
        ),
        _sse(
            {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use"}},
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "x", "partial_json": "{}"},
            },
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
            {"type": "message_stop"},
        ),
    ],
}

if __name__ == "__main__":
    target = {"json": json_text, "envelope": envelope, "stream": stream}[sys.argv.pop(1)]
    for number, seed in enumerate(SEEDS[target]):
        with open(f"{sys.argv[1]}/seed-{number}", "wb") as file:
            file.write(seed)
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
