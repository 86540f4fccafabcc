"""`shared: true`: fill the server, less the room that other callers need."""

import math

from headrace.domain.replies import Load
from headrace.domain.servers import Endings, Search

PROBE_EVERY = 120.0
FULL_CACHE = 0.95


class Shared:
    """A server's capacity shows only as a queue. So it makes one for a moment, now and then, and stays below."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._capacity = 0
        self._probe_at = 0.0
        self._was_full = False
        self._others = 0.0

    def gauged(self, load: Load | None, in_flight: int, now: float) -> None:
        if load is None:
            return
        it, seen = self._search, load.running + load.waiting
        others = max(seen - in_flight, 0)
        self._others += (others - self._others) * (0.1 if self._others else 1)
        # A call or two always wait for the engine's next step.
        is_full = load.waiting > max(load.running / 20, 2) or (load.cache_use or 0) > FULL_CACHE
        if is_full and self._was_full:
            self._capacity, self._probe_at, it.ramping = load.running, now + PROBE_EVERY, False
        self._was_full = is_full
        if now < self._probe_at:
            # Others arrive at random, so their number strays from its mean by about its square root.
            room = max(self._others + 2.5 * math.sqrt(self._others), others, self._capacity / 20) + 1
            it.limit = max(self._capacity - room, 1)
        elif not is_full and in_flight >= 0.9 * int(it.limit) and seen >= in_flight / 2:
            it.limit += max(it.limit * (0.4 if it.ramping else 0.08), 1)

    def answered(self, endings: Endings, round_trip: float, timeout: float, now: float) -> None:
        """Its own answers say nothing of how others fare."""
