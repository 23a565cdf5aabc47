"""A request's key, and the bypass rules that the request alone decides."""

import hashlib

from ..._apis import APIS, api_of
from ..._apis.api import Kind
from ..._apis.options import Options
from ..._apis.rules import STREAMED
from ..._apis.scopes import Scope, scope_of
from ..._base.errors import NOT_AN_OBJECT
from ..._base.values import Text, text_bytes
from .canonical import write
from .lookup import Plan
from .matcher import matches
from .tree import Members, pack, read


class Planner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.dropped = options.dropped
        self.rules = {kind: options.rules(api) for kind, api in APIS.items()}

    def plan(self, kind: Kind, request: object, scope: str, vary: object) -> Plan:
        variant = None if vary is None else pack(vary)
        root = (
            read(text_bytes(request)) if isinstance(request, Text) else pack(request, self.dropped)
        )
        if not isinstance(root, Members):
            raise ValueError(NOT_AN_OBJECT)
        fields = root
        if isinstance(overrides := root.get("extra_body"), Members):
            fields = Members((dict(root) | dict(overrides)).items())
        stream = matches(STREAMED, fields)

        stripped = self.options.stripped(stream and self.options.cache_streams)
        shared = self.options.share_embeddings and kind == "embed"
        document = b'{"kind":%b,"request":%b,"scope":%b%b}' % (
            write(kind),
            write(root, True, stripped),
            write(None if shared else scope),
            b"" if vary is None else b',"vary":' + write(variant, True),
        )

        name = fields.get("model")
        model, prefix, searches = APIS[kind].models[name if isinstance(name, str) else None]
        reasons = (
            reason
            for reason, pattern in self.rules[kind]
            if matches(pattern, fields) or (searches and reason == "stateful")
        )
        has_prompt = matches(APIS[kind].has_prompt, fields)
        asks_for_json = matches(APIS[kind].asks_for_json, fields)
        key = prefix + hashlib.sha256(document).hexdigest()
        return Plan(kind, scope, key, model, stream, has_prompt, asks_for_json, next(reasons, None))

    def key_of(self, kind: Kind, request: object, scope: Scope, vary: object) -> str:
        return self.plan(api_of(kind).kind, request, scope_of(scope), vary).key


_DEFAULTS = Planner(Options())


def request_key(kind: Kind, request: object, *, scope: Scope, vary: object = None) -> str:
    """Return the key of a request, given as JSON text or as a Python value."""
    return _DEFAULTS.key_of(kind, request, scope, vary)
