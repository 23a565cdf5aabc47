import gc
import json
import weakref

import pytest
from support import answer, chat, compiled_only, encode, in_child, measures_memory, put, status

from fastcache import COMPILED, CacheConfig, Caller, LLMCache, request_key

VECTOR = {"data": [{"embedding": [0.5]}]}
both_forms = pytest.mark.parametrize("form", [dict, encode, json.dumps])


def test_a_miss_then_a_hit(cache, clock):
    miss = cache.lookup("chat", chat(), scope="a")
    assert (miss.hit, miss.status, miss.reason, miss.tier) == (False, "miss", None, None)
    assert (miss.body, miss.json(), miss.age, miss.usage) == (None, None, None, None)
    assert miss.key == request_key("chat", chat(), scope="a")
    assert cache.store(miss, answer())
    clock.now += 5
    hit = cache.lookup("chat", encode(chat()), scope="a")
    assert (hit.hit, hit.status, hit.tier, hit.age, hit.body) == (
        True,
        "hit",
        "memory",
        5,
        answer(),
    )
    assert (hit.model, hit.usage, hit.cached_usage) == ("gpt-4", *[{"total_tokens": 10}] * 2)
    assert repr(hit) == f"<Lookup hit chat {hit.digest}>"
    assert hit.digest in hit.key


def test_edits_do_not_reach_the_cache(cache):
    request, response = chat(), bytearray(answer())
    found = cache.lookup("chat", request, scope="a")
    request["messages"][0]["content"] = "edited"
    cache.store(found, response)
    response[:] = b"edited"
    cache.lookup("chat", chat(), scope="a").json()["choices"].clear()
    assert cache.lookup("chat", chat(), scope="a").json() == json.loads(answer())
    assert status(cache, request) == "miss"


def test_big_integers_in_an_answer_stay_exact(cache):
    response = json.loads(answer()) | {"n": 2**70 + 1}
    assert put(cache, chat(), response)
    assert cache.lookup("chat", chat(), scope="a").json() == response
    assert cache.fetch("chat", chat("bare"), lambda _: b"%d" % 3**50, scope="a").json() == 3**50


@both_forms
def test_a_repeated_request_is_still_checked_in_full(cache, form):
    request = form(chat(temperature=1))
    put(cache, request, scope=Caller("k"), cache_sampled=True)
    usual = {"scope": Caller("k"), "cache_sampled": True}
    for _ in range(3):
        assert status(cache, request, **usual) == "hit"
    for change, expected in [
        ({"scope": "b"}, "miss"),
        ({"kind": "messages"}, "miss"),
        ({"vary": "v"}, "miss"),
        ({"refresh": True}, "miss"),
        ({"bypass": True}, "requested"),
        ({"scope": Caller("k", budgeted=True)}, "budget"),
        ({"cache_sampled": None}, "sampled"),
    ]:
        assert status(cache, request, **usual | change) == expected


def test_a_request_edited_in_place_is_another_request(cache):
    as_dict, as_text = chat("aaaa"), bytearray(encode(chat("aaaa")))
    put(cache, as_dict)
    assert [status(cache, each) for each in (as_dict, as_text) * 2] == ["hit"] * 4
    as_dict["messages"][0]["content"] = "aaab"
    as_text[:] = as_text.replace(b"aaaa", b"aaab")
    assert status(cache, as_dict) == status(cache, as_text) == "miss"


@compiled_only
def test_requests_whose_short_hashes_collide_are_told_apart():
    code = """
        import xxhash
        xxhash.xxh3_64_intdigest = lambda data, seed: 1
        from fastcache import LLMCache
        from support import answer, chat, encode, put
        cache = LLMCache()
        for form in (dict, encode):
            for text, vary in [("a", None), ("b", None), ("a", [1]), ("a", [2])] * 3:
                body = answer(f"{text}{vary}")
                for _ in range(3):
                    found = cache.fetch("chat", form(chat(text)), lambda _: body, scope="a", vary=vary)
                    assert found.body == body
        print(cache.stats()["misses"])
    """
    assert in_child(code) == "4"


@pytest.mark.parametrize("kind", ["chat", "completion", "embed", "responses", "messages"])
def test_tenants_share_no_key(cache, kind):
    keys = {cache.lookup(kind, chat(store=False), scope=team).key for team in "ab"}
    assert len(keys - {None}) == 2


def test_only_embeddings_can_be_shared():
    cache = LLMCache(share_embeddings=True)
    put(cache, {"input": "x"}, VECTOR, kind="embed")
    put(cache, chat())
    assert status(cache, {"input": "x"}, kind="embed", scope="b") == "hit"
    assert status(cache, chat(), scope="b") == "miss"


@pytest.mark.parametrize(
    ("options", "chat_ttl", "embed_ttl"),
    [({}, 3600, 86400), ({"ttl": 10}, 10, 10), ({"ttl": 10, "embedding_ttl": 20}, 10, 20)],
)
def test_lifetimes(clock, options, chat_ttl, embed_ttl):
    cache = LLMCache(clock=clock, **options)
    for kind, response, ttl in (("chat", answer(), chat_ttl), ("embed", VECTOR, embed_ttl)):
        put(cache, chat(), response, kind=kind)
        clock.now += ttl - 0.5
        assert status(cache, chat(), kind=kind) == "hit"
        clock.now += 0.5
        assert status(cache, chat(), kind=kind) == "miss"
    assert cache.stats()["expirations"] == 2


def test_max_age_and_refresh_replace_an_answer(cache, clock):
    put(cache, chat(), answer("old"))
    clock.now += 10
    assert [status(cache, chat(), max_age=age) for age in (10, 9)] == ["hit", "miss"]
    slow = cache.lookup("chat", chat(), scope="a", max_age=1)
    assert put(cache, chat(), answer("new"), refresh=True)
    assert not cache.store(slow, answer("asked for earlier"))
    assert cache.lookup("chat", chat(), scope="a").body == answer("new")


def test_embeddings_do_not_push_out_chat():
    cache = LLMCache(max_size=2, max_bytes=20_000)
    put(cache, chat())
    for n in range(50):
        put(cache, {"input": n}, VECTOR | {"pad": "x" * 300 * n}, kind="embed")
    assert status(cache, chat()) == "hit"


def test_max_bytes_covers_remembered_requests():
    cache = LLMCache(max_bytes=100_000)
    for n in range(400):
        request = chat(f"{n}" + "x" * 1000)
        assert put(cache, request, answer("y" * 500))
        assert status(cache, request) == "hit"
        assert cache.stats()["bytes"] <= 100_000
    assert not put(cache, chat(), answer("y" * 100_000))
    cache.clear()
    assert cache.stats()["bytes"] == cache.stats()["entries"] == 0


def test_remembering_a_request_does_not_evict_its_answer():
    cache = LLMCache(max_bytes=126_000)
    put(cache, chat("x" * 2000), answer("y" * 99_400))
    assert [status(cache, chat("x" * 2000)) for _ in range(3)] == ["hit"] * 3


def test_expensive_answers_outlast_cheap_ones():
    cache = LLMCache(max_size=3)
    put(cache, chat("dear"), answer(tokens=100_000))
    for n in range(20):
        put(cache, chat(n))
    assert status(cache, chat("dear")) == "hit"


def test_invalidate(cache):
    put(cache, chat(), vary=1)
    put(cache, chat())
    assert [cache.invalidate("chat", encode(chat()), scope="a", vary=1) for _ in "12"] == [
        True,
        False,
    ]
    assert (status(cache, chat(), vary=1), status(cache, chat())) == ("miss", "hit")


def test_purge_erases_a_tenant_or_a_model(cache):
    scopes = [Caller("1"), Caller("1", max_tokens_per_request=5), Caller("12"), "*"]
    for scope in scopes:
        for model in ("m", "m2"):
            put(cache, chat(model=model), scope=scope, vary=model)
    assert cache.purge(scope="*", model="m") == 1
    assert cache.purge(scope="api_key:1") == 4
    assert cache.purge(model="m") == 1
    assert [status(cache, chat(model="m2"), scope=s, vary="m2") for s in scopes[2:]] == ["hit"] * 2
    with pytest.raises(ValueError, match="scope or a model"):
        cache.purge()


CALLERS = [
    Caller("k"),
    Caller("k", "u", 5),
    Caller("k", "v"),
    Caller("j", "u"),
    Caller(user="u"),
    Caller("u"),
    "k",
]


@pytest.mark.parametrize("form", [lambda caller: caller, str])
@pytest.mark.parametrize(
    ("purged", "gone"),
    [(Caller("k"), [0, 1, 2]), (Caller(user="u"), [1, 3, 4]), (Caller("k", "u"), [1]), ("k", [6])],
)
@pytest.mark.parametrize("where", ["memory", "in flight", "redis"])
def test_a_key_covers_its_users_and_a_user_every_key(request, where, form, purged, gone):
    url = request.getfixturevalue("server").url if where == "redis" else None
    with LLMCache(redis=url, mode="redis" if url else None, redis_timeout=5) as cache:
        lookups = [cache.lookup("chat", chat(), scope=form(caller)) for caller in CALLERS]
        if where == "in flight":
            cache.purge(scope=form(purged))
        for found in lookups:
            cache.store(found, answer())
        assert where == "in flight" or cache.purge(scope=form(purged)) == len(gone)
        assert [
            n for n, c in enumerate(CALLERS) if status(cache, chat(), scope=c) == "miss"
        ] == gone


@pytest.mark.parametrize(
    "remove",
    [
        lambda cache: cache.invalidate("chat", chat(), scope="a"),
        lambda cache: cache.purge(scope="a"),
        lambda cache: cache.purge(model="gpt-4"),
        lambda cache: cache.clear(),
    ],
)
def test_a_call_in_flight_does_not_undo_an_invalidation(cache, remove):
    found = cache.lookup("chat", chat(), scope="a")
    remove(cache)
    assert not cache.store(found, answer())
    assert put(cache, chat())


def test_another_tenants_purge_spares_a_call_in_flight(cache):
    found = cache.lookup("chat", chat(), scope="a")
    cache.purge(scope="b")
    assert cache.store(found, answer())


def test_an_invalidation_is_not_lost_among_many(cache):
    found = cache.lookup("chat", chat(), scope="a")
    cache.invalidate("chat", chat(), scope="a")
    cache._store.memory.invalidate([str(n) for n in range(20_000)])
    assert not cache.store(found, answer())


def test_stats(cache):
    put(cache, chat())
    put(cache, chat("bad"), b"{}")
    for request in (chat(), chat(), chat(stream=True)):
        status(cache, request)
    cache.clear()
    stats = cache.stats()
    expected = {"hits": 2, "misses": 2, "hit_rate": 0.5, "bypasses": 1, "writes": 1, "refused": 1}
    assert stats.items() >= (expected | {"tokens_saved": 20, "deletions": 1, "entries": 0}).items()
    assert (
        stats["by_kind"]["chat"]
        == stats["by_tier"]["memory"]
        == {"hits": 2, "misses": 2, "hit_rate": 0.5}
    )
    assert stats["by_reason"]["stream"] == 1
    assert json.loads(json.dumps(stats)) == stats


@pytest.mark.parametrize(
    "option",
    [
        *({"ttl": 0}, {"ttl": "1h"}, {"embedding_ttl": float("nan")}, {"max_size": 0}),
        *(
            {"max_size": 1.5},
            {"max_bytes": True},
            {"mode": "dual"},
            {"mode": "disk"},
            {"prefix": ""},
        ),
        *(
            {"redis_timeout": -1},
            {"coalesce_timeout": 0},
            {"cache_sampled": "false"},
            {"accept": 1},
        ),
        *({"ignore_fields": "user"}, {"ignore_fields": ["messages"]}, {"default_temperature": -1}),
        {"no_such_option": 1},
    ],
    ids=str,
)
def test_bad_options_fail_by_name(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        LLMCache(**option)


@pytest.mark.parametrize(
    "mistake", [{"kind": "image"}, {"scope": ""}, {"scope": None}, {"max_age": -1}]
)
def test_the_callers_own_mistakes_raise(cache, mistake):
    with pytest.raises((TypeError, ValueError), match=next(iter(mistake))):
        status(cache, chat(), **mistake)


def test_config():
    assert CacheConfig.from_mapping({}) == CacheConfig(False, 3600, 1000, False, 0.95)
    assert LLMCache.from_config(CacheConfig.from_mapping({"ttl": 0})) is None
    cache = LLMCache.from_config(CacheConfig(enabled=True, max_size=1), cache_sampled=True)
    assert all(put(cache, chat(text, temperature=1)) for text in "ab")
    assert cache.stats()["entries"] == 1
    for name, value in [
        ("redis", "x"),
        ("ttl", 0),
        ("semantic_cache", True),
        ("similarity_threshold", 2),
    ]:
        with pytest.raises(ValueError, match=name):
            CacheConfig.from_mapping({"enabled": True, name: value})


def test_a_dropped_cache_is_freed_without_the_collector():
    gc.disable()
    try:
        cache = LLMCache()
        cache.fetch("chat", chat(), lambda _: answer(), scope="a")
        watched = weakref.ref(cache._store)
        del cache
        assert watched() is None
    finally:
        gc.enable()


@measures_memory
def test_prompts_seen_once_take_no_memory():
    code = """
        from fastcache import LLMCache
        from support import answer, chat, encode, put, resident
        cache, text = LLMCache(), encode(chat("@" + "x" * 100_000))
        before = resident()
        for n in range(10_000):
            assert put(cache, text.replace(b"@", b"%d" % n, 1), answer("y" * 900))
        print(resident() - before)
    """
    # The prompts come to 1 GB and the answers to 10 MB. The fallback's entries are larger objects.
    assert int(in_child(code)) < (20e6 if COMPILED else 30e6)
