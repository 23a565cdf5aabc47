"""Drives both cores side by side."""

from fastcache import _core
from fastcache._apis.options import Options
from fastcache._core.pure import engine
from fastcache._core.pure import entries as entries


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, TypeError):
        return "refused"


class Twins:
    def __init__(self, **options):
        self.engines = [
            kind(
                Options(cache_sampled=False, **options),
                tier(50, 2**20, None, lambda _: False, True),
            )
            for kind, tier in ((_core.Engine, _core.EntryMap), (engine.Engine, entries.EntryMap))
        ]

    def agree(self, kind, request, response, vary=None):
        results = []
        for each in self.engines:
            strict = each.probe(kind, request, scope="a", vary=vary)
            found = each.probe(kind, request, scope="a", vary=vary, cache_sampled=True)
            entry = each.make_entry(found, response, None)
            results.append(
                (strict.reason, found.reason, found.key, found.model, entry and entry.tokens)
            )
        assert results[0] == results[1]
        return results[0]
