"""How many calls a server lets in before it pushes back, with refusals or with timeouts."""

import math
from dataclasses import replace

from headrace.domain.servers import FIRST_LIMIT, Pushback

DOUBLE_EVERY = 0.1  # a full server refuses at once, so there is no need to wait for answers before growing
CUT = 0.9  # halving would leave a quarter of the slots idle
STRAY_REFUSALS = 0.04  # up to this share of calls, refusals say nothing about capacity
SHORTEST_ROUND, LONGEST_ROUND = 0.05, 5.0


class Window:
    """Doubles until the server pushes back. Then it is cut gently, and recovers faster the longer all is calm."""

    def __init__(self, learned: Pushback, now: float) -> None:
        self.learned = replace(learned)
        self._grown_at = self._counted_at = now
        self._cut_at = self._measuring_until = self._rest_until = -math.inf
        self._accepted = 0
        self._refused_share = 0.0

    def limit(self, now: float) -> int:
        size = int(self.learned.window)
        return min(size, self._accepted) if now < self._rest_until else size

    def widens_at(self) -> float:
        """When a full window may next admit more without any call having ended."""
        return max(self._rest_until, self._grown_at + self._step)

    def filled(self, cap: int, now: float) -> None:
        """Only a full window grows, since an idle one learns nothing about capacity."""
        it = self.learned
        if now < self.widens_at():
            return
        self._grown_at = now
        if it.limited_by is None:
            growth = it.window
        else:
            # Quickly back to what the server last accepted; past that carefully, then ever more boldly.
            rounds = self._step / self._round
            it.calm_rounds += rounds
            growth = rounds * (it.window / 10 if it.window < self._accepted else (it.window + it.calm_rounds**2) / 64)
        it.window = max(min(it.window + growth, 2 * it.window, cap), 1)

    def answered(self, count: int, seconds: float, timeout: float, now: float) -> None:
        """`count` calls were answered, in `seconds` on average."""
        it = self.learned
        it.round_trip += (seconds - it.round_trip) * (1 - 0.95**count if it.round_trip else 1)
        it.recent_answers = self._recent_answers(timeout, now) + count
        self._counted_at = now
        self._refused_share *= 0.99**count

    def refused(self, in_flight: int, now: float, retry_after: float = 0.0) -> None:
        """The server was full. For a while, only replace the calls that it did accept."""
        it = self.learned
        self._refused_share += (1 - self._refused_share) * 0.01
        if self._refused_share <= STRAY_REFUSALS and not retry_after:
            return
        if now >= self._rest_until:
            self._rest_until = now + min(max(it.round_trip, SHORTEST_ROUND), LONGEST_ROUND)
            self._accepted = in_flight
        self._rest_until = max(self._rest_until, now + retry_after)
        self._accepted = min(self._accepted, in_flight)
        if it.limited_by is None and in_flight:
            self._measuring_until = now + 1
        if it.limited_by or in_flight:
            it.limited_by = "refusals"
        if now < self._measuring_until and in_flight:
            it.window = min(it.window, in_flight)  # doubling overshot; what was accepted is the capacity
        else:
            self._cut(now)

    def timed_out(self, timeout: float, now: float) -> None:
        """A server that queues can finish in time no more calls than it answers in one timeout."""
        it = self.learned
        it.limited_by = "timeouts"
        self._cut(now)
        it.window = min(it.window, max(self._recent_answers(timeout, now), FIRST_LIMIT))
        if now >= self._rest_until:
            self._accepted = 0  # it accepts any number, so that is no level to return to

    def restart(self) -> None:
        """After an outage, since what came back may not be what went down. A long queue looks like an outage too."""
        it = self.learned
        if it.limited_by != "timeouts":
            it.window, it.limited_by, self._rest_until = min(it.window, FIRST_LIMIT), None, -math.inf

    @property
    def _round(self) -> float:
        """How long it takes to learn whether a size is too large. A refusal shows long before an answer would."""
        it = self.learned
        if it.limited_by is None:
            return DOUBLE_EVERY
        seconds = max(it.round_trip or 1, SHORTEST_ROUND)
        return min(seconds, LONGEST_ROUND) if it.limited_by == "refusals" else seconds

    @property
    def _step(self) -> float:
        return min(self._round, LONGEST_ROUND)

    def _recent_answers(self, timeout: float, now: float) -> float:
        return self.learned.recent_answers * math.exp(min(self._counted_at - now, 0) / timeout)

    def _cut(self, now: float) -> None:
        it = self.learned
        if now >= self._cut_at + self._round:
            it.window, it.calm_rounds = max(min(it.window * CUT, it.window - 1), 1), 0
            self._cut_at = self._grown_at = now
