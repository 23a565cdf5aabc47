"""A batch's usage, shared among its inputs and added up again. Each share is JSON text."""

import itertools
import operator
from typing import Any

from .._base.codec import dumps, loads


def share(usage: Any, weights: list[int]) -> list[bytes]:
    """Divide each figure by weight, so that `total` gives it back. Integers stay integers."""
    return _share(usage, list(itertools.accumulate(weights, initial=0)))


def _share(usage: Any, bounds: list[int]) -> list[bytes]:
    count, whole = len(bounds) - 1, bounds[-1]
    if count > 1 and usage and isinstance(usage, dict):
        members = b",".join(dumps(name).replace(b"%", b"%%") + b":%b" for name in usage)
        columns = [_share(value, bounds) for value in usage.values()]
        return list(map(b"{%b}".__mod__(members).__mod__, zip(*columns, strict=True)))
    if count == 1 or type(usage) not in (int, float):
        return [dumps(usage)] * count
    if type(usage) is int:
        cuts, text_of = [usage * bound // whole for bound in bounds], b"%d".__mod__
    else:
        cuts, text_of = [usage * (bound / whole) for bound in bounds], dumps
    return list(map(text_of, map(operator.sub, cuts[1:], cuts)))


def total(shares: list[bytes]) -> Any:
    return _total(loads(b'{"":[%b]}' % b",".join(shares))[""])


def _total(usages: list[Any]) -> Any:
    if tables := [usage for usage in usages if type(usage) is dict]:
        names = dict.fromkeys(itertools.chain.from_iterable(tables))
        return {name: _total([table.get(name) for table in tables]) for name in names}
    numbers = [usage for usage in usages if type(usage) is int or type(usage) is float]
    return sum(numbers) if numbers else next(iter(usages), None)
