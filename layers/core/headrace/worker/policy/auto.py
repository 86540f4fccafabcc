"""`max_concurrency: auto`: the fewest calls in flight that get the most tokens a second out of a server."""

import math
from collections import deque

from headrace.domain.replies import Load
from headrace.domain.servers import Endings, Search

QUEUE = 0.12  # the share of calls that wait at a full server, so that no place stays empty for a round trip
UP, DOWN = 1.25, 0.8
RAMP_GAIN = 1.05  # that a doubling must bring
FIRST_GAIN = 1.3  # and the first step, to four times as many, where the answers are fewest
# A later step must gain, or may lose, this power of itself: about 4% going up, and 3% going down.
UP_POWER, DOWN_POWER = 0.18, 0.12


class Auto:
    """Follows the server's gauges while they account for its calls. Otherwise it tries limits and compares."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._trust = 0.0
        self._running: deque[float] = deque(maxlen=8)  # of its own calls, at the last few readings
        self._growth = 1.0 if search.ramping else QUEUE

    def gauged(self, load: Load | None, in_flight: int, now: float) -> None:
        # Behind a load balancer they show one replica, and before the first answer they may show nothing.
        seen = load.running + load.waiting if load else 0
        accounted = seen >= 0.75 * in_flight
        self._trust += (accounted - self._trust) * (0.6 if accounted and not self._running else 0.2)
        if not (load and accounted and self._is_gauged):
            return
        it = self._search
        self._running.append(in_flight * load.running / seen)
        running = max(self._running)
        queue = max(QUEUE * running, 2)
        if load.waiting > queue / 2:
            it.ramping, self._growth = False, QUEUE
            it.limit = min(running + queue, max(it.limit, in_flight))
        elif in_flight >= 0.9 * int(it.limit):
            it.limit = max(it.limit, running + max(self._growth * running, queue))
            self._growth = min(self._growth * (1 if load.waiting else 1.5), 1)
        self._measure(it.limit, now, step=2 if it.ramping else UP)

    def answered(self, endings: Endings, round_trip: float, timeout: float, now: float) -> None:
        it = self._search
        # Only calls that met the present limit count. At first the quickest of them must do; later, not only those.
        sent_at, is_settled = now - endings.seconds / endings.answers, it.ramping or now > it.since + round_trip
        if (
            self._is_gauged
            or sent_at < it.since
            or not is_settled
            or endings.crowd < 0.85 * int(it.limit) * endings.answers
        ):
            return
        it.measured += endings
        answers = it.measured.answers
        slowdown = _cost(it.measured) / _cost(it.at_base) if it.at_base.answers else 1
        if not it.ramping and answers >= 16 and slowdown > 3:  # most of the capacity has gone
            it.at_base = Endings()
            self._measure(it.limit * 1.5 / slowdown, now, step=UP)
        elif answers >= (max(it.limit / 5, 6) if it.ramping else max(2 * it.limit, 40)) and now > it.since + 0.3:
            if not it.base and round_trip > timeout / 12:  # four times the queue could time out
                it.step = min(it.step, 2)
            self._move(may_grow=round_trip < timeout / 3, now=now)

    @property
    def _is_gauged(self) -> bool:
        return self._trust > 0.5

    def _move(self, *, may_grow: bool, now: float) -> None:
        """Go on the way of a trial that paid, and back from one that did not."""
        it = self._search
        queue = None if it.ramping else it.measured.queue
        if it.base and not self._has_paid():
            # The ramp's last step was long, and a short queue costs less than an empty place.
            limit = it.base * math.sqrt(2) if it.ramping else it.base
            it.ramping, it.misses = False, it.misses + 1
            # So most trials go up, too. But in a long queue only noise would let those pass.
            goes_down = it.misses % 4 != 0 if queue == "long" else it.misses % 4 == 1
            self._measure(limit, now, step=DOWN if goes_down else UP)
            return
        if it.base and not it.ramping:
            it.misses = int(it.step > 1)  # after its first miss, it tries the same way once more
        if not may_grow:
            it.ramping, step = False, DOWN
        elif queue == "long" and (it.step < 1 or it.base):
            step = DOWN * DOWN
        elif it.step < 1:
            step = UP if queue == "short" else DOWN
        else:
            step = min(it.step**2, 2) if it.base else it.step
        base, it.at_base = it.limit, it.measured
        self._measure(max(base * step, base + 1) if step > 1 else min(base * step, base - 1), now, step=step)
        it.base = base

    def _has_paid(self) -> bool:
        """By Little's law, tokens a second are the calls in flight over the seconds that a token takes."""
        it = self._search
        before, after = it.at_base, it.measured
        more_calls = (after.crowd / after.answers) / (before.crowd / before.answers)
        gain = more_calls * _cost(before) / _cost(after)
        if it.ramping:
            if after.queue != "short":  # the lengths of so few answers are noisy, while a queue shows in their time
                slower = (after.seconds / after.answers) / (before.seconds / before.answers)
                gain = min(gain, more_calls / slower)
            return gain > (FIRST_GAIN if it.step > 2 else RAMP_GAIN)
        if it.step < 1 and after.queue == "long":  # so the server is still full, unless the gain says plainly otherwise
            return bool(gain > math.sqrt(it.step))
        return bool(gain > it.step ** (UP_POWER if it.step > 1 else DOWN_POWER))

    def _measure(self, limit: float, now: float, *, step: float) -> None:
        it = self._search
        it.limit, it.step, it.base = max(limit, 1), step, 0
        it.since, it.measured = now, Endings()


def _cost(endings: Endings) -> float:
    """Seconds a token, as a caller sees it."""
    return max(endings.seconds, 1e-6) / endings.work
