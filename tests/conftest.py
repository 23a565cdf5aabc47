"""The suite runs once for each core: plainly, and with FASTCACHE_PURE=1."""

import os

import pytest
from hypothesis import HealthCheck, settings
from support import Clock

import fastcache

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("FASTCACHE_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    if not fastcache.COMPILED and os.environ.get("FASTCACHE_PURE") != "1":
        pytest.exit("the compiled core is missing", returncode=1)


def pytest_report_header():
    return f"fastcache core: {'compiled' if fastcache.COMPILED else 'pure'}"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cache(clock):
    with fastcache.LLMCache(clock=clock) as cache:
        yield cache


@pytest.fixture
def anyio_backend():
    return "asyncio"
