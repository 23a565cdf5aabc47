"""Scaling on free-threaded Python, which FASTCACHE_FREE_THREADED names."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from report import Table

THREADS = Table(
    "Threads", "Calls per µs on Python 3.14t", {"scaling": ("two threads", "one thread")}
)


def test_two_threads():
    python = os.environ.get("FASTCACHE_FREE_THREADED") or pytest.skip(
        "no free-threaded Python is named"
    )
    printed = subprocess.check_output([python, Path(__file__).with_name("threads.py")])
    for row, (one, two) in json.loads(printed).items():
        THREADS.add(row, "one thread", one)
        THREADS.add(row, "two threads", two)
