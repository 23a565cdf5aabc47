"""Pydantic models and dataclasses, read in full.

`model_dump` is not enough for a key. It writes a field by its declared type, so a subclass's own
fields drop out, and it leaves out excluded fields and private attributes. The call that answers a
request can read all of those, so the attributes are read from the object itself.
"""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

Members = dict[str, Any]

_CLASS = "__class__"
_LIBRARIES = ("builtins", "pydantic", "openai", "anthropic")


class _Layout(NamedTuple):
    """What a model's class says about its instances."""

    names: dict[str, str]  # of its fields, with the name that each is written under
    excluded: frozenset[str]
    computed: dict[str, str]
    writes_itself: bool  # it has a serializer of its own
    is_simple: bool  # it has no alias, computed field or constant


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_core_schema__") and hasattr(kind, "model_dump")


def fields(model: Any, keep_nulls: bool = False) -> Any:
    """A model as a request. A field that was never set and is None is left out, as the SDKs do.

    Other defaults stay in, since two models that differ only in a default are different requests.
    """
    kind: Any = type(model)
    layout = _layout(kind)
    return _checked_dump(model) if layout.writes_itself else _attributes(model, layout, keep_nulls)


def _attributes(model: Any, layout: _Layout, keep_nulls: bool) -> Any:
    kind = type(model)
    if kind.__pydantic_root_model__ and not (model.__pydantic_private__ or _constants(kind)):
        return model.root
    given, state = model.__pydantic_fields_set__, model.__dict__
    if layout.is_simple and not (
        keep_nulls or model.__pydantic_extra__ or model.__pydantic_private__
    ):
        members = {n: v for n, v in state.items() if v is not None or n in given}
        if len(state) == len(layout.names) and given.issuperset(members):
            return members
    pairs = []
    for name, value in state.items():
        if name not in layout.names:
            if _is_own_attribute(kind, name):
                pairs.append((name, value))
        elif name in given and not keep_nulls:
            pairs.append((layout.names[name], value))
        elif (value is not None or keep_nulls) and not _is_missing(value):
            pairs.append((layout.names[name], _with_nulls(value)))
    if private := model.__pydantic_private__:
        pairs += [pair for pair in private.items() if pair[1] is not None]
    return _members([*pairs, *_derived(model, layout), *_constants(kind)])


def published(model: Any) -> Any:
    """A model as an answer: without what it keeps to itself."""
    kind: type = type(model)
    if not is_model(kind) or (layout := _layout(kind)).writes_itself:
        return _dump(model)
    if model.__pydantic_root_model__:
        return model.root
    given = model.__pydantic_fields_set__
    return {
        layout.names[name]: value
        for name, value in model.__dict__.items()
        if (value is not None or name in given)
        and name in layout.names
        and name not in layout.excluded
    } | dict(_derived(model, layout))


def dataclass_fields(instance: Any) -> Members:
    kind = type(instance)
    members = {field.name: getattr(instance, field.name) for field in dataclasses.fields(kind)}
    state: Any = object.__getstate__(instance)  # its __dict__, or a pair of that and its slots
    for part in state if isinstance(state, tuple) else [state]:
        members |= {name: v for name, v in (part or {}).items() if _is_own_attribute(kind, name)}
    members = dict(_constants(kind)) | members
    if members and not inspect.get_annotations(kind):  # a subclass that adds only its name
        members[_CLASS] = kind.__qualname__
    return members


def response_format(kind: type) -> Members:
    """A pydantic class, given for structured output, by its schema."""
    if not is_model(kind):
        raise TypeError("JSON cannot hold a value of type type, unless it is a pydantic model")
    return _response_format(kind, id(kind.__pydantic_core_schema__))  # type: ignore[attr-defined]


@functools.lru_cache(256)
def _response_format(kind: Any, version: int) -> Members:
    """`version` changes when the class is rebuilt.

    An SDK rewrites the schema before it sends it, so `from_class` keeps this apart from a dict.
    """
    schema = {"name": kind.__name__, "schema": kind.model_json_schema()}
    return {"type": "json_schema", "json_schema": schema, "from_class": True}


def _members(pairs: list[tuple[str, Any]]) -> Members:
    if len(members := dict(pairs)) != len(pairs):
        raise ValueError("a model has two fields with one name")
    return members


def _derived(model: Any, layout: _Layout) -> Iterable[tuple[str, Any]]:
    """Extra and computed fields."""
    extra = model.__pydantic_extra__ or {}
    if not layout.computed:
        return extra.items()
    return [*extra.items(), *((to, getattr(model, name)) for name, to in layout.computed.items())]


def _with_nulls(default: Any) -> Any:
    """A model inside a default counts with every field, None or not. Stored keys depend on it."""
    if type(default) in (list, tuple):
        return list(map(_with_nulls, default))
    if type(default) is dict:
        return {name: _with_nulls(value) for name, value in default.items()}
    return fields(default, True) if is_model(type(default)) else default


def _is_missing(value: object) -> bool:
    return type(value).__name__.lower() == "sentinel" and "MISSING" in repr(value)


def _is_own_attribute(kind: type, name: str) -> bool:
    """False for what is worked out from the fields, and for what a library has noted there."""
    return not (
        name.startswith("__")
        or name in ("_request_id", "_workspace_id")
        or isinstance(getattr(kind, name, None), functools.cached_property)
    )


@functools.lru_cache(1024)
def _class_traits(kind: type) -> tuple[str, ...]:
    """The names of a user's class variables, and `_CLASS` if the class has a property."""
    known = {"model_config", *getattr(kind, "model_fields", ())}
    known.update(getattr(kind, "model_computed_fields", ()))
    if dataclasses.is_dataclass(kind):
        known.update(field.name for field in dataclasses.fields(kind))
    members = {
        name: value
        for base in reversed(kind.__mro__)
        if base.__module__.partition(".")[0] not in _LIBRARIES
        for name, value in vars(base).items()
        if name not in known and not name.startswith(("__", "_is_protocol"))
    }
    data = (str, int, float, enum.Enum, list, tuple, dict)
    names = [name for name, value in members.items() if isinstance(value, data)]
    has_property = any(isinstance(value, property) for value in members.values())
    return (*names, _CLASS) if has_property else tuple(names)


def _constants(kind: type) -> list[tuple[str, Any]]:
    """What the class adds, such as a message's role, which may be all that tells two apart."""
    return [
        (name, kind.__qualname__ if name == _CLASS else getattr(kind, name))
        for name in _class_traits(kind)
    ]


@functools.lru_cache(1024)
def _layout(kind: Any) -> _Layout:
    writes_itself = _has_serializer(kind.__pydantic_core_schema__, kind)  # this also builds it
    names = {name: field.serialization_alias or name for name, field in kind.model_fields.items()}
    return _Layout(
        names,
        frozenset(name for name, field in kind.model_fields.items() if field.exclude),
        {name: field.alias or name for name, field in kind.model_computed_fields.items()},
        writes_itself or not _is_pydantics(kind.model_dump),
        list(names) == list(names.values())
        and not (kind.model_computed_fields or _class_traits(kind)),
    )


def _is_pydantics(function: object) -> bool:
    function = getattr(function, "func", function)
    return str(getattr(function, "__module__", "")).startswith("pydantic.")


def _has_serializer(schema: object, kind: type) -> bool:
    """Whether a core schema has a user's serializer for this class's own fields."""
    if isinstance(schema, list | tuple):
        return any(_has_serializer(part, kind) for part in schema)
    if not isinstance(schema, Mapping) or (
        schema.get("type") == "model" and schema["cls"] is not kind
    ):
        return False
    if not isinstance(schema.get("type"), str):  # fields or choices, by their names
        return _has_serializer(list(schema.values()), kind)
    serializer = schema.get("serialization") or {}
    if "json" not in serializer.get("when_used", "") and (function := serializer.get("function")):
        return not _is_pydantics(function) or _has_serializer(
            {**schema, "serialization": None}, kind
        )
    return _has_serializer([v for k, v in schema.items() if k not in ("default", "metadata")], kind)


def _checked_dump(model: Any) -> Any:
    """What a model's own serializer writes, with its attributes unless those follow from that."""
    dumped = _dump(model)
    try:
        is_whole = _same(type(model).model_validate(dumped), model)
    except Exception:  # its validators may raise anything
        is_whole = False
    kind: Any = type(model)
    if is_whole and not _constants(kind):
        return dumped
    attributes = {"__attributes__": _attributes(model, _layout(kind), False)}
    return dumped | attributes if isinstance(dumped, dict) else [dumped, attributes]


def _same(one: Any, other: Any) -> bool:
    """Equality that does not trust a model's own `__eq__`."""
    if is_model(type(one)):
        return type(one) is type(other) and _same(_state(one), _state(other))
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[name], other[name]) for name in one)
    return bool(one == other)


def _state(model: Any) -> list[Any]:
    own = {n: v for n, v in model.__dict__.items() if _is_own_attribute(type(model), n)}
    return [own, model.__pydantic_extra__, model.__pydantic_private__]


def _dump(model: Any) -> Any:
    given = model.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    return _without_unset_nulls(model.model_dump(by_alias=True, warnings=False), given)


def _without_unset_nulls(full: Any, given: Any) -> Any:
    if type(full) is dict and type(given) is dict:
        return {
            name: _without_unset_nulls(value, given.get(name, value))
            for name, value in full.items()
            if value is not None or name in given
        }
    if type(full) in (list, tuple) and type(given) is type(full) and len(full) == len(given):
        return list(map(_without_unset_nulls, full, given))
    return full
