"""Python requests as people write them: models, dataclasses, and the SDKs' arguments."""

import dataclasses
import datetime
import functools
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import anthropic
import httpx2
import numpy
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from support import chat, in_child, status

from fastcache import canonical_json, request_key


def key(request):
    return request_key("chat", request, scope="a")


class Message(BaseModel):
    role: str = "user"


class UserMessage(Message):
    content: str


class Request(BaseModel):
    model: str = "gpt-4"
    messages: Sequence[Message]
    temperature: float = 0


class Excluded(Message):
    content: str = Field(exclude=True)


class Private(Message):
    _content: str

    def __init__(self, content):
        super().__init__()
        self._content = content


class Masked(Message):
    content: Annotated[str, pydantic.PlainSerializer(lambda _: "***")]


class Summarised(Message):
    content: str

    @pydantic.model_serializer
    def write(self):
        return {"role": self.role, "content": "…"}

    def __eq__(self, other):
        return True


class Secret(Message):
    content: pydantic.SecretStr


class Shadowed(Message):
    content: str
    other: str = Field("", serialization_alias="content")


@dataclasses.dataclass
class Late:
    content: dataclasses.InitVar[str]

    def __post_init__(self, content):
        self.text = content


class Dumps:
    def __init__(self, content):
        self.content = content

    def model_dump(self, **options):
        return {}


@pytest.mark.parametrize("kind", [UserMessage, Excluded, Private, Late, Masked, Summarised])
def test_whatever_the_call_could_read_is_in_the_key(kind):
    cats, dogs, again = (
        key(Request.model_construct(messages=[kind(content=text)]))
        for text in ("cats", "dogs", "cats")
    )
    assert again == cats != dogs


@pytest.mark.parametrize("kind", [Secret, Shadowed, Dumps])
def test_what_cannot_be_read_in_full_bypasses(cache, kind):
    found = cache.lookup(
        "chat", Request.model_construct(messages=[kind(content="cats")]), scope="a"
    )
    assert (found.reason, "cats" in found.detail) == ("invalid", False)


def test_a_subclass_has_the_key_of_its_fields():
    assert key(Request(messages=[UserMessage(content="hi")])) == key(chat())


@pytest.mark.parametrize("base", [BaseModel, object])
def test_class_variables_tell_classes_apart(base):
    def message(role):
        members = {"__annotations__": {"role": ClassVar[str], "content": str}, "role": role}
        kind = type("Message", (base,), members)
        return (kind if base is BaseModel else dataclasses.dataclass(kind))(content="hi")

    assert (
        key(chat(messages=[message("system")]))
        != key(chat(messages=[message("user")]))
        == key(chat())
    )


@pytest.mark.parametrize(
    "base", [Message, pydantic.RootModel[int], dataclasses.make_dataclass("M", [])]
)
@pytest.mark.parametrize("trait", ["stop", "_role", "property"])
def test_so_does_anything_else_that_a_class_adds(base, trait):
    def message(value):
        members = {"__annotations__": {trait: ClassVar}, "__module__": __name__, trait: [value]}
        if trait == "property":
            members = {"__module__": __name__, "name": property(lambda _: value)}
        kind = type(value, (base,), members)
        return kind(1) if issubclass(kind, pydantic.RootModel) else kind()

    assert key(chat(message("a"))) != key(chat(message("b")))


def test_dataclasses_that_differ_only_in_name_or_in_a_slot():
    human, system = (type(name, (Point,), {"__slots__": ("role",)}) for name in ("Human", "System"))
    tagged = human(1)
    tagged.role = "x"
    assert len({key(chat(each)) for each in (human(1), system(1), tagged)}) == 3


class Options(BaseModel):
    depth: int | None = None


class Stamped(BaseModel):
    at: datetime.date

    @pydantic.field_serializer("at")
    def write(self, at):
        return at.isoformat()


class Node(BaseModel, extra="allow", alias_generator=str.upper, populate_by_name=True):
    text: str | None = None
    options: Options = Options()
    children: list["Node | pydantic.RootModel[list[int]] | Stamped"] = []
    anything: Any = None

    @pydantic.computed_field
    def size(self) -> int:
        return len(self.children)

    @functools.cached_property
    def cached(self):
        return object()


def nodes(children):
    fields = {
        "text": st.none() | st.text(max_size=3),
        "options": st.builds(Options) | st.builds(Options, depth=st.none()),
        "children": st.lists(children, max_size=3),
        "anything": st.none() | st.dictionaries(st.just("k"), st.none() | st.builds(Options)),
        "more": st.none() | st.integers(),
    }
    return st.fixed_dictionaries({}, optional=fields).map(lambda given: Node(**given))


def dumped(full, given):
    """Keys v4 for a model that hides nothing: its dump, less what was never set and is None."""
    if isinstance(full, dict):
        kept = [name for name in full if full[name] is not None or name in given]
        return {name: dumped(full[name], given.get(name, full[name])) for name in kept}
    return list(map(dumped, full, given)) if isinstance(full, list) else full


LEAVES = st.just(pydantic.RootModel[list[int]]([1])) | st.builds(Stamped, at=st.dates())


@given(nodes(st.recursive(LEAVES, nodes, max_leaves=5)))
def test_a_model_that_hides_nothing_is_its_dump(node):
    dumps = (node.model_dump(by_alias=True, exclude_unset=unset) for unset in (False, True))
    assert node.cached
    assert canonical_json(node) == canonical_json(dumped(*dumps))


@pytest.mark.parametrize(
    "absent", [openai.omit, openai.NOT_GIVEN, anthropic.omit, anthropic.NOT_GIVEN]
)
def test_absent_arguments(cache, absent):
    assert key(chat(tools=absent, stream=absent, extra_body=absent, é=absent)) == key(chat())
    assert status(cache, chat(temperature=absent)) == "sampled"
    for deleting in ({"extra_body": {"temperature": absent}}, {"extra_headers": {"x": absent}}):
        assert status(cache, chat(**deleting)) == "invalid"


def test_a_class_is_keyed_by_its_schema():
    def format_key(name="M", **fields):
        return key(chat(response_format=pydantic.create_model(name, **fields)))

    keys = [format_key(a=int, b=int), format_key(b=int, a=int), format_key(a=int, b=str)]
    assert len({*keys, format_key("N", a=int, b=int), format_key(a=int, b=int)}) == 4


@dataclasses.dataclass(slots=True)
class Point:
    x: int
    y: int | None = None


URL = "https://u:p@example.com/a?b=1"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Point(1), {"x": 1, "y": None}),
        (numpy.array([[1, 2]]), [[1, 2]]),
        (numpy.array(["a"]), ["a"]),
        ([numpy.float32(0.5), numpy.uint64(2**63 + 1), numpy.True_], [0.5, 2**63 + 1, True]),
        (datetime.date(2027, 1, 2), "2027-01-02"),
        (datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC), "2027-01-02T00:00:00+00:00"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (pydantic.HttpUrl(URL), URL),
        (httpx2.URL(URL), URL),
        (openai.Timeout(5), dict.fromkeys(["connect", "read", "write", "pool"], 5)),
        (
            openai.types.chat.ChatCompletionMessage.construct(
                role="assistant", content="x", more=1
            ),
            {"role": "assistant", "content": "x", "more": 1},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_types_have_the_key_of_their_plain_form(value, plain):
    assert key(chat(value)) == key(chat(plain))


def test_the_rules_see_through_them(cache):
    assert status(cache, chat([{"image_url": {"url": pydantic.HttpUrl(URL)}}])) == "remote_media"
    assert status(cache, chat(temperature=numpy.float32(0))) == "miss"
    for lossy in (
        numpy.datetime64(1, "ns"),
        numpy.zeros(1, [("a", int)]),
        numpy.array([numpy.nan]),
    ):
        assert status(cache, chat(lossy)) == "invalid"
    assert status(cache, chat(numpy.broadcast_to(0, 10**10))) == "too_large"


def test_no_such_library_is_imported():
    code = """
        import sys, fastcache
        fastcache.LLMCache().lookup("chat", {"a": object()}, scope="a")
        print({"numpy", "pydantic", "openai", "httpx2"} & set(sys.modules))
    """
    assert in_child(code) == "set()"
