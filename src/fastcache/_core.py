"""The switch between the compiled core and its twin."""

import importlib
import logging
import os
from typing import TYPE_CHECKING


def _use_compiled() -> bool:
    if os.environ.get("FASTCACHE_PURE", "0") not in ("", "0"):
        return False
    try:
        for module in ("canonical", "memory", "engine"):
            importlib.import_module(f"fastcache._ext.{module}")
    except ImportError as error:
        logging.getLogger("fastcache").warning(
            "fastcache is using its slower pure-Python fallback (%s). Reinstall it with a C "
            "compiler, or set FASTCACHE_PURE=1 to choose the fallback.",
            error,
        )
        return False
    return True


COMPILED = _use_compiled()

if TYPE_CHECKING or not COMPILED:
    from ._pure.canonical import canonical_json, canonicalize
    from ._pure.engine import Engine
    from ._pure.keys import request_key
    from ._pure.lookup import Lookup
    from ._pure.memory import MemoryCache
    from ._pure.shelf import Entry, Shelf
else:
    from ._ext.canonical import canonical_json, canonicalize
    from ._ext.engine import Engine
    from ._ext.keys import request_key
    from ._ext.lookup import Lookup
    from ._ext.memory import MemoryCache
    from ._ext.shelf import Entry, Shelf

__all__ = [
    "COMPILED",
    "Engine",
    "Entry",
    "Lookup",
    "MemoryCache",
    "Shelf",
    "canonical_json",
    "canonicalize",
    "request_key",
]
