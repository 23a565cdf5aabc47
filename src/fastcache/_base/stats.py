"""The shape of `stats()`."""

from typing import Any

from .._apis import KINDS

REASONS = (
    *("invalid", "too_large", "requested", "budget", "store"),
    *("stateful", "remote_media", "stream", "sampled"),
)
# An engine's counters. Each kind has three: memory hits, Redis hits and misses.
WRITES, REFUSED, TOKENS_SAVED, BY_REASON, BY_KIND, COUNTERS = 0, 1, 2, 3, 16, 48

Stats = dict[str, Any]


def rate(hits: int, misses: int) -> Stats:
    return {"hits": hits, "misses": misses, "hit_rate": hits / (hits + misses or 1)}


def memory_stats(hits: int, misses: int, **others: int) -> Stats:
    return rate(hits, misses) | others


def tier_stats(mode: str, memory_hits: int, redis_hits: int, misses: int) -> Stats:
    return rate(memory_hits + redis_hits, misses) | {
        "by_tier": {
            "memory": rate(memory_hits, 0 if mode == "redis" else redis_hits + misses),
            "redis": rate(redis_hits, 0 if mode == "memory" else misses),
        }
    }


def llm_stats(mode: str, counters: list[int]) -> Stats:
    rows = {kind: counters[BY_KIND + 3 * i :][:3] for i, kind in enumerate(KINDS)}
    by_reason = dict(zip(REASONS, counters[BY_REASON:], strict=False))
    return tier_stats(mode, *map(sum, zip(*rows.values(), strict=True))) | {
        "by_kind": {kind: rate(row[0] + row[1], row[2]) for kind, row in rows.items()},
        "bypasses": sum(by_reason.values()),
        "by_reason": by_reason,
        "writes": counters[WRITES],
        "refused": counters[REFUSED],
        "tokens_saved": counters[TOKENS_SAVED],
    }
