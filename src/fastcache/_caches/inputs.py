"""An embedding request taken apart by input, and put together with fewer."""

import copy
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .._apis.api import Json
from .._base.codec import dumps, loads
from .._base.values import Text, is_absent, plain, text_bytes

# With any other field, an input's vector may depend on its neighbours.
_INDEPENDENT = frozenset(("model", "encoding_format", "dimensions", "user"))
# OpenAI's limit. Dropping repeats must not carry a larger batch past the provider's own check.
_MAX_INPUTS = 2048


class Inputs(NamedTuple):
    shared: Json  # with one of `each` as its input, this is the request for that input alone
    each: list[Any]


def inputs_of(request: Any, stripped: Collection[str]) -> Inputs | None:
    """Those of a valid batch, or None if it must be cached whole."""
    try:
        fields = _fields(request).items()
    except (ValueError, RecursionError):  # an integer too long for json, or too deep a stack
        return None
    shared = {name: plain(v) for name, v in fields if name not in stripped and not is_absent(v)}
    inputs = shared.pop("input", None)
    if (
        not isinstance(inputs, list | tuple)
        or len(inputs) > _MAX_INPUTS
        or not _can_reduce(request)
    ):
        return None
    for name, value in shared.items():  # each is hashed again for every input
        is_short = isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 1024)
        if value is not None and not (name in _INDEPENDENT and is_short):
            return None
    each = list(inputs)
    if not (are_texts := set(map(type, each)) == {str}):
        each = list(map(plain, each))
        are_texts = all(isinstance(text, str) for text in each)
    is_valid = each and all(each if are_texts else map(_is_tokens, each))
    return Inputs(shared, each) if is_valid else None


def _fields(request: Any) -> Any:
    return loads(text_bytes(request)) if isinstance(request, Text) else plain(request)


def _can_reduce(request: Any) -> bool:
    """Not if a model's inputs are in an attribute of another name."""
    return isinstance(request, Text | Mapping) or "input" in getattr(request, "__dict__", ["input"])


def _is_tokens(value: object) -> bool:
    return isinstance(value, list | tuple) and set(map(type, value)) == {int}


def with_inputs(request: Any, inputs: list[Any]) -> Any:
    """The reduced request, in the form that the caller gave."""
    if dataclasses.is_dataclass(request):
        object.__setattr__(reduced := copy.copy(request), "input", inputs)  # frozen or not
        return reduced
    if not isinstance(request, Text | Mapping):
        return request.model_copy(update={"input": inputs})
    fields = {**_fields(request), "input": inputs}
    if isinstance(request, str):
        return dumps(fields).decode()
    return fields if isinstance(request, Mapping) else type(request)(dumps(fields))
