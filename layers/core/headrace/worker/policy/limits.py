"""How many calls one lane keeps in flight at one server."""

import math
from dataclasses import replace

from headrace.domain.lanes import Neighbours
from headrace.domain.models import Model
from headrace.domain.replies import Load
from headrace.domain.servers import Endings, Pushback, Search
from headrace.worker.policy.auto import Auto
from headrace.worker.policy.shared import Shared
from headrace.worker.policy.window import Window

FIRST_CREDIT, MOST_CREDIT = 8, 32
QUICKEST_READINGS, SLOWEST_READINGS, WITHOUT_GAUGES = 0.25, 2.0, 15.0


class Limit:
    """The window always applies. Under `auto` or `shared`, so does the limit that their search finds."""

    def __init__(self, model: Model, cap: int, pushback: Pushback, search: Search, now: float) -> None:
        self._window, self._search = Window(pushback, now), replace(search)
        self._neighbours = Neighbours()
        self._steering: Auto | Shared | None = None
        self._cap, self._credit = cap, FIRST_CREDIT
        self._read_at, self._misreadings = 0.0, 0
        self.configure(model, cap)

    def configure(self, model: Model, cap: int) -> None:
        kind = Shared if model.shared else Auto if model.is_auto else None
        if not (kind and isinstance(self._steering, kind)):
            self._steering = kind(self._search) if kind else None
        self._cap = cap

    def meet(self, neighbours: Neighbours) -> None:
        self._neighbours = neighbours
        if neighbours.limit is not None:
            self._search.limit, self._search.ramping, self._search.base = neighbours.limit, False, 0

    def learned(self) -> tuple[Pushback, Search]:
        return replace(self._window.learned), replace(self._search)

    @property
    def round_trip(self) -> float:
        return self._window.learned.round_trip

    def size(self, now: float) -> int:
        return min(self._window.limit(now), self._steered)

    def room_at(self, calls: int, now: float) -> float:
        """When one more than these `calls` may start, unless one of them ends first."""
        calls += self._neighbours.in_lane
        if calls >= self._steered:
            return math.inf
        if calls >= self._window.limit(now):
            self._window.filled(self._cap, now)
        return now if calls < self._window.limit(now) else self._window.widens_at()

    def ended(self, endings: Endings, timeout: float, now: float) -> None:
        if endings.timeouts:
            self._window.timed_out(timeout, now)
        if endings.answers:
            self._window.answered(endings.answers, endings.seconds / endings.answers, timeout, now)
            if self._steering and self._neighbours.limit is None:
                self._steering.answered(endings, self.round_trip, timeout, now)

    def explains_refusal(self, calls: int, now: float) -> bool:
        """Take a refusal to mean that the server is full, as long as refused lines are answered in the end."""
        if not self._credit:
            return False
        self._credit -= 1
        self.refused(calls, now)
        return True

    def refused(self, calls: int, now: float, retry_after: float = 0.0) -> None:
        self._window.refused(calls + self._neighbours.in_lane, now, retry_after)

    def refused_line_answered(self) -> None:
        self._credit = min(self._credit + 1, MOST_CREDIT)

    def restart(self) -> None:
        self._window.restart()
        self._credit, self._misreadings = FIRST_CREDIT, 0

    def reading_due_at(self) -> float:
        if self._steering is None or self._neighbours.limit is not None:
            return math.inf
        if self._misreadings >= 3:
            return self._read_at + WITHOUT_GAUGES
        usual = 0 if self._search.ramping or isinstance(self._steering, Shared) else self.round_trip / 8
        return self._read_at + min(max(usual, QUICKEST_READINGS), SLOWEST_READINGS)

    def gauged(self, load: Load | None, calls: int, now: float) -> None:
        self._read_at, self._misreadings = now, 0 if load else self._misreadings + 1
        if self._steering and (in_flight := self.crowd(calls)):
            self._steering.gauged(load, in_flight, now)

    def crowd(self, calls: int) -> int:
        """These calls and every other worker's."""
        return calls + self._neighbours.in_lane + self._neighbours.in_other_lanes

    @property
    def _steered(self) -> int:
        """An even part of the limit for all lanes, or whatever the others leave of it."""
        if self._steering is None:
            return self._cap
        total, others = self._search.limit, self._neighbours
        return min(max(int(total / others.lanes), int(total) - others.in_other_lanes, 1), self._cap)
