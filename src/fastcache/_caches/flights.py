"""The provider calls under way in this process, so that equal requests can wait for one."""

import threading
import time

from .._base.fork import ForkAware
from .._storage.runners import Signal


class Flight:
    def __init__(self, key: str, deadline: float) -> None:
        self.key, self.deadline = key, deadline
        self.landed: Signal | None = None  # made by the first to wait


class Flights(ForkAware):
    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = min(timeout, threading.TIMEOUT_MAX / 2)
        self._flights: dict[str, Flight] = {}
        self.coalesced = 0

    def after_fork(self) -> None:
        self._flights = {}

    def join(self, key: str) -> tuple[Flight, Signal | None]:
        """The flight for a key, and its signal. With no signal, the caller leads and must land."""
        now = time.monotonic()
        with self.lock:
            flight = self._flights.get(key)
            if flight is None or flight.deadline <= now:
                flight = self._flights[key] = Flight(key, now + self._timeout)
                return flight, None
            if flight.landed is None:
                flight.landed = Signal()
                flight.landed.set_running_or_notify_cancel()  # so that no waiter can cancel it
            return flight, flight.landed

    def land(self, flight: Flight) -> None:
        with self.lock:
            if self._flights.get(flight.key) is flight:
                del self._flights[flight.key]
        if flight.landed:
            flight.landed.set_result(None)

    def count_coalesced(self) -> None:
        with self.lock:
            self.coalesced += 1
