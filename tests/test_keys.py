import hashlib
import json
import uuid

import pydantic
import pytest
from support import chat, exchanges

from fastcache import Caller, LLMCache, make_key, request_key


def key(request, kind="chat", scope="a", **options):
    """The key of a value, which must also be the key of its text."""
    as_value = request_key(kind, request, scope=scope, **options)
    assert request_key(kind, json.dumps(request), scope=scope, **options) == as_value
    return as_value


def schema(**properties):
    function = {"name": "f", "parameters": {"type": "object", "properties": properties}}
    return chat(tools=[{"type": "function", "function": function}])


def test_any_language_can_reproduce_a_key():
    document = (
        b'{"kind":"chat","request":{"messages":[{"content":"hi","role":"user"}],'
        b'"model":"gpt-4","temperature":0},"scope":"a"%b}'
    )
    assert key(chat(stream=False)) == "chat:gpt-4:v4:" + hashlib.sha256(document % b"").hexdigest()
    varied = hashlib.sha256(document % b',"vary":{"n":1}').hexdigest()
    assert key(chat(), vary={"n": 1.0}) == "chat:gpt-4:v4:" + varied


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (chat(num_ctx=2048), chat(num_ctx=4096)),
        (chat(user="x"), chat(user="y")),
        (chat(seed=2**63), chat(seed=2**63 + 1)),
        (chat(n=1), chat(n=True)),
        (chat(n=1), chat(n="1")),
        (chat(stop=None), chat()),
        (chat("é"), chat("e\u0301")),
        (chat(metadata={"id": 1}), chat(metadata={"id": 2})),
        (chat(extra_body={"extra_body": {"id": 1}}), chat(extra_body={"extra_body": {"id": 2}})),
        (chat(extra_body=[{"id": 1}]), chat(extra_body=[{"id": 2}])),
        (schema(id={"type": "string"}), schema(id={"type": "integer"})),
        (schema(reasoning={}, answer={}), schema(answer={}, reasoning={})),
    ],
)
def test_different_requests_have_different_keys(one, other):
    assert key(one) != key(other)


def test_kind_scope_and_vary_are_in_the_key():
    variants = [None, "https://a/deployments/1", "https://a/deployments/2", "", 0, False, [], {}]
    keys = {key(chat(), vary=vary) for vary in variants}
    keys |= {key(chat(), scope="b"), key(chat(), kind="messages")}
    assert len({each[-64:] for each in keys}) == len(variants) + 2


@pytest.mark.parametrize(
    "name",
    [
        "id",
        "request_id",
        "trace_id",
        "span_id",
        "timestamp",
        "created_at",
        "updated_at",
        "stream",
        "stream_options",
    ],
)
def test_volatile_fields_are_stripped(name):
    assert key(chat(**{name: "x"})) == key(chat())
    assert key(chat(extra_body={name: "x", "k": 1})) == key(chat(extra_body={"k": 1}))


def test_an_id_in_a_python_request_may_be_of_any_type():
    assert request_key("chat", chat(request_id=uuid.uuid4()), scope="a") == key(chat())


def test_ignored_fields_leave_the_key_but_not_the_rules():
    cache = LLMCache(ignore_fields=["user", "store"])
    for form in (dict, json.dumps):
        assert cache.lookup("chat", form(chat(user="x")), scope="a").key == key(chat())
        assert cache.lookup("chat", form(chat(store=True)), scope="a").reason == "store"


def test_a_repeated_name_is_refused_where_order_is_kept_or_it_is_stripped():
    for text in ('{"properties":{"a":1,"b":1,"a":2}}', '{"id":1,"id":2}', '{"id":{"a":1,"a":2}}'):
        with pytest.raises(ValueError, match="repeated"):
            request_key("chat", text, scope="a")


def test_the_model_is_a_bounded_plain_label():
    assert key({}).startswith("chat::v4:")
    assert key(chat(model=5)).startswith("chat::v4:")
    assert key(chat(model="a {b}*\n語")).startswith("chat:a__b____:v4:")
    assert len(key(chat(model="m" * 10_000))) < 150
    assert key(chat(extra_body={"model": "other"})).startswith("chat:other:v4:")


def test_pydantic_models_key_as_the_sdks_send_them():
    class Message(pydantic.BaseModel):
        role: str
        text: str | None = pydantic.Field(alias="content")
        name: str | None = None

    class Request(pydantic.BaseModel):
        model: str = "gpt-4"
        messages: list[Message]
        temperature: float = 0

    message = Message(role="user", content="hi")
    assert request_key("chat", chat(messages=(message,)), scope="a") == key(chat())
    assert request_key("chat", Request(messages=[message]), scope="a") == key(chat())
    silent = Request(messages=[Message(role="user", content=None)])
    assert request_key("chat", silent, scope="a") == key(chat(None))


def reorder(value, keep=False):
    if isinstance(value, dict):
        names = value if keep else reversed(value)
        return {name: reorder(value[name], name == "properties") for name in names}
    return [reorder(item) for item in value] if isinstance(value, list) else value


def test_a_recorded_request_has_one_key_in_every_form():
    for each in exchanges():
        value = json.loads(each["request"])
        respaced = json.dumps(value, indent=3, ensure_ascii=False).replace("\n", "\r\n")
        forms = (
            each["request"],
            each["request"].encode(),
            respaced,
            json.dumps(reorder(value)),
            value,
        )
        assert len({request_key(each["kind"], form, scope="a") for form in forms}) == 1


def test_callers():
    assert Caller(api_key=42).scope == "api_key:42"
    assert Caller("k", "u", 100).scope == "api_key:k:user:u:max_tokens_per_request:100"
    assert key(chat(), scope=Caller(user="u")) == key(chat(), scope="user:u")
    lookalikes = [
        *(Caller("k", "u"), Caller("k:user:u"), Caller("k%3Auser%3Au"), Caller(user="k")),
        *(Caller("k", None, 1), Caller("k:max_tokens_per_request:1"), Caller("k")),
    ]
    assert len({caller.scope for caller in lookalikes}) == len(lookalikes)
    for bad in ({}, {"api_key": ""}, {"user": b"x"}, {"user": "u", "max_tokens_per_request": "1"}):
        with pytest.raises((ValueError, TypeError), match="api_key|user|max_tokens"):
            Caller(**bad)


def test_make_key():
    assert make_key("p", "a", {"k": 1.0}) == "p:v4:" + hashlib.sha256(b'["a",{"k":1}]').hexdigest()
    assert make_key("p", "ab", "c") != make_key("p", "a", "bc")
