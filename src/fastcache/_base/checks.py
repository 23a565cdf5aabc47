"""Argument checks. Each returns the value in its plain form, or raises an error that names it."""

import math
import sys
from typing import TypeVar

F = TypeVar("F")

HUGE = 2**62  # stands for no limit


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def seconds(name: str, value: object) -> float:
    if (checked := number(name, value)) <= 0:
        raise ValueError(f"{name} must be above 0 seconds, not {value}")
    return checked


def age(value: object) -> float:
    if (checked := number("max_age", value)) < 0:
        raise ValueError(f"max_age must not be negative, not {value}")
    return checked


def count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(value, HUGE)


def cost(value: float) -> float:
    if not value >= 0:
        raise ValueError(f"cost must be 0 or more, not {value}")
    return min(max(value, 1e-18), 1e18)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, not {type(value).__name__}")
    return value


def function(name: str, value: F) -> F:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")
    return value


def key(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"key must be a str, not {type(value).__name__}")
    return str.__str__(value)


def size_of(value: object) -> int:
    """The size of a value that was stored without one."""
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    if isinstance(value, bytes | bytearray | memoryview):
        return memoryview(value).nbytes
    return sys.getsizeof(value)
