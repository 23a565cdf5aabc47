"""OpenAI's embeddings, and the servers that imitate them."""

from .api import Api
from .patterns import NUMBERS, PRESENT, TEXT, every, has, has_any, starts
from .rules import FAILED

# A vector that has overflowed is NaN throughout. In base64 it starts with three of them.
_NAN_IN_BASE64 = starts("aadafwaawh8aamb/", "aada/waawp8aamd/")
_VECTOR = NUMBERS | TEXT & ~_NAN_IN_BASE64 | every(NUMBERS)

EMBED = Api(
    kind="embed",
    path="/embeddings",
    has_prompt=has(input=PRESENT),
    samples=False,
    storable=has_any(
        data=every(has(embedding=_VECTOR)), embedding=_VECTOR, embeddings=every(_VECTOR)
    )
    & ~FAILED,
    default_ttl=86400,
)
