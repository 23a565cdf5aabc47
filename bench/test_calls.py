"""Every public call on both cores, and growth on extreme input."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from extremes import SHAPES, TEXTS
from report import Table

from fastcache import LLMCache, canonical_json

CALLS = Table(
    "Every call",
    "µs per call in memory mode, with the harness's own calls: about 0.05 µs, or 0.3 µs if async",
    {"vs fallback": ("fallback", "compiled")},
)
GROWTH = Table(
    "Growth on extreme input",
    "µs per lookup at 100,000 and 1,000,000 elements",
    {"growth": ("1,000,000", "100,000")},
)


@pytest.mark.parametrize("core", ["compiled", "fallback"])
def test_every_call(core):
    environment = os.environ | {"FASTCACHE_PURE": str(int(core == "fallback"))}
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("calls.py")], env=environment
    )
    for name, micros in json.loads(printed).items():
        CALLS.add(name, core, micros)


@pytest.mark.parametrize(
    ("name", "form"),
    [(n, f) for n in SHAPES for f in ("value", "text")] + [(n, "text") for n in TEXTS],
)
def test_growth(race, name, form):
    lookup, contenders = LLMCache(cache_sampled=True).lookup, {}
    for size in (100_000, 1_000_000):
        request = (SHAPES | TEXTS)[name](size)
        if form == "text" and name in SHAPES:
            request = canonical_json(request) if "integer" in name else json.dumps(request).encode()
        contenders[f"{size:,}"] = lambda r=request: functools.partial(lookup, "chat", r, scope="a")
    race(GROWTH, f"{name}, as {form}", contenders, 1, 3)
