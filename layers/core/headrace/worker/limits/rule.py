"""Keep the server's queue short: send more while none of our calls waits, and take back the youngest when they do.

What waits is seen in the server's gauges, or else with a probe. A fixed cap is the same rule under a ceiling, except
that the cap is trusted until a call may have waited long.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from headrace.models.backends.replies import Load
from headrace.models.servers import Endings, LearnedLimit, ServerQueue, ServerState
from headrace.worker.limits import cache, shared
from headrace.worker.limits.limit import Limit
from headrace.worker.limits.probe import Probe
from headrace.worker.schedule.lines import Line

TICK = 0.1  # between steps of growth: long enough for an engine to admit the calls of the last one
# A queue of this many seconds, and this share of a call's time, keeps every place taken. A longer one gains nothing.
SHORT_WAIT, WAIT_SHARE = 0.25, 1 / 8
# A call may wait for this share of its timeout, or this many seconds. Taking it back sooner wastes more of its work.
PATIENCE_SHARE, LEAST_PATIENCE = 0.1, 5.0
STUCK_LOOKS = 1 / 30  # of that patience, between looks at a stuck probe: time for it to return once it has a place
MOST_TAKE_BACKS = 3  # of one line, so that it is not starved
SLOWEST_GAUGES = 2.0  # since they are also the first to show that a server has gone
PROBES_RARER = 4  # than gauges: a probe takes a place, and on some servers that place's cached prompt
ACCOUNTED = 0.75  # gauges that show less of our calls are stale, or one replica's behind a load balancer
WITHOUT_GAUGES = 15.0  # seconds before a server that had none is asked again


@dataclass(frozen=True)
class Bounds:
    cap: int  # the lane's, for all its servers together
    timeout: float
    is_auto: bool = False
    is_shared: bool = False


@dataclass(frozen=True)
class Neighbours:
    """What other workers are doing at one server."""

    in_lane: int = 0  # the calls of predecessors, successors and guests
    older: int = 0  # of those, the predecessors'
    in_other_lanes: int = 0
    queue: ServerQueue | None = None  # as a successor sees it
    saw_it_down: bool = False


class Look(Enum):
    GAUGES = auto()
    PROBE = auto()


class Rule:
    def __init__(self, bounds: Bounds, state: ServerState, calls: Mapping[Line, object], now: float) -> None:
        """`calls` is a live view of this worker's calls at the server, the oldest first."""
        self.bounds, self.neighbours = bounds, Neighbours()
        self._calls, self._limit = calls, Limit(state.capacity, now)
        self._probe = Probe(state.queue.running if state.queue else 1)
        self._cache, self._shared = cache.CacheRoom(), shared.SharedRoom()
        self._queue: ServerQueue | None = None
        self._waiting: dict[Line, float] = {}  # since when
        self._grown_at = -math.inf
        self._is_swamped = False  # it has a long queue, perhaps of other callers
        self._marked_at = self._look_at = self._grow_at = self._gauges_at = self._admitted_until = now

    @property
    def learned(self) -> LearnedLimit:
        return replace(self._limit.learned, limit=self.limit)

    @property
    def queue(self) -> ServerQueue | None:
        return self._queue

    @property
    def limit(self) -> int:
        return min(self._limit.size, self.bounds.cap)

    @property
    def round_trip(self) -> float:
        return self._limit.round_trip

    @property
    def is_probing(self) -> bool:
        return self._probe.sent_at is not None

    def queued(self) -> list[Line]:
        """The calls that are known to have waited for longer than it takes to keep every place full."""
        long_ago = self._marked_at - self._harmless_wait
        return [line for line, since in self._waiting.items() if since <= long_ago and line in self._calls][1:]

    def has_room(self, kept: int = 0) -> bool:
        """For one more call, beside the slots that are `kept` for something else."""
        return self._in_lane + kept < self.limit

    def meet(self, neighbours: Neighbours, now: float) -> None:
        has_fewer, self.neighbours = neighbours.older < self.neighbours.older, neighbours
        was_counted_twice = has_fewer and self._probe.got_a_predecessors_place(now)
        if was_counted_twice and self._queue:
            self._see_queue(ServerQueue(self._queue.running - 1, now), self._spare(self._harmless_probe), now)
        if neighbours.queue and now < self._gauges_at:  # a retired worker has no slot for a probe of its own
            self._mark(neighbours.queue, now)

    def sent(self, line: Line, now: float) -> None:
        if not self._in_lane:
            self._admitted_until, self._grown_at, self._grow_at = now, now, now + TICK
        line.crowd, line.has_waited = self._in_lane + 1, False
        self._waiting.pop(line, None)
        self._limit.sent(line.crowd)

    def ended(self, endings: Endings, now: float) -> None:
        """This worker's calls, or a predecessor's."""
        self._limit.ended(endings, self.bounds.timeout, now)
        if endings.answers:  # every call that was sent before these has been admitted
            self._admitted_until = max(self._admitted_until, now - endings.seconds / endings.answers)

    def refused(self, now: float, retry_after: float) -> None:
        self._limit.refused(self._in_lane, now, retry_after)

    def restart(self) -> None:
        self._limit.restart()
        self._gauges_at = 0

    @property
    def due_at(self) -> float:
        """When `tick` next has something to do, unless a call ends first."""
        if not (self._in_lane or self.is_probing):
            return (
                math.inf
                if self._trusts_the_cap or self.bounds.is_shared or self._limit.quickest_probe
                else self._look_at
            )
        if not self._trusts_the_cap or self.is_probing:
            return self._look_at
        look_at = max(self._look_at, self._trusted_until)
        return look_at if self.limit == self.bounds.cap else min(look_at, self._grow_at)

    def tick(self, now: float, *, can_probe: bool) -> Look | None:
        """The look at the queue that is to be taken now. Its result comes back through `gauged` or `probed`."""
        if self._trusts_the_cap and now >= self._grow_at:
            self._grow_at = now + TICK
            self._limit.none_wait(self._in_lane, self.bounds.cap, now)
        if self._probe.sent_at is not None:
            if now >= self._look_at:
                self._see_probe_wait(self._probe.sent_at, now)
            return None
        if now < self._look_at or (self._trusts_the_cap and now < self._trusted_until):
            return None
        # An empty server gets a probe even if it has gauges, to learn how long one takes by itself.
        if self._in_lane and (now >= self._gauges_at or self.bounds.is_shared):
            self._look_at = math.inf
            return Look.GAUGES
        if not can_probe:
            return None
        self._probe.sent(now)
        self._look_at = now + (self._harmless_probe if self._in_lane else self._patience / 2)
        return Look.PROBE

    def gauged(self, load: Load | None, calls_before: int, now: float) -> None:
        """`calls_before` were in flight when the gauges were asked for."""
        self._look_at = now + min(self._harmless_wait, SLOWEST_GAUGES)
        if self.bounds.is_shared:
            if load:
                self._leave_room(load, now)
        elif load and load.running + load.waiting >= ACCOUNTED * min(calls_before, len(self._calls)):
            self._follow(load, now)
        else:
            self._look_at, self._gauges_at = now, now + (SHORT_WAIT if load else WITHOUT_GAUGES)

    def probed(self, now: float, *, was_answered: bool) -> None:
        if (sent_at := self._probe.sent_at) is None:
            return
        self._look_at = now + min(PROBES_RARER * self._harmless_wait, self._patience / 2)
        if not was_answered:
            self._probe.failed()
            return
        running, harmless = self._probe.returned(self._ahead_of(sent_at), now), self._harmless_probe
        self._limit.probe_took(now - sent_at)
        if now - sent_at <= (harmless if running > 1 or self._queue else self._patience / 2):  # it was first in line
            self._see_no_queue(self.bounds.cap, now)
        else:
            self._see_queue(ServerQueue(running, now), self._spare(harmless), now)

    def look_abandoned(self, now: float) -> None:
        self._probe.failed()
        self._look_at = now

    def take_back(self, now: float) -> list[Line]:
        """The calls to hang up on, since they have waited too long."""
        overdue = [line for line, since in self._waiting.items() if self._marked_at >= since + self._patience]
        for line in overdue:
            line.has_waited = True
            del self._waiting[line]
        taken = [line for line in overdue if line in self._calls and line.marks.taken_back < MOST_TAKE_BACKS]
        for line in taken:
            line.mark(replace(line.marks, taken_back=line.marks.taken_back + 1))
        if taken:
            self._limit.took_back(self._in_lane - len(taken), self.bounds.timeout / 2, now)
        return taken

    def excuses_timeout(self, line: Line) -> bool:
        """Whether the call ran out of time because of other calls. A line that always does must still end."""
        was_too_many = line.marks.attempts > 0 and self._limit.was_too_high(line.crowd)
        if not (line.has_waited or self._is_swamped or was_too_many) or line.marks.taken_back >= 2 * MOST_TAKE_BACKS:
            return False
        line.mark(replace(line.marks, taken_back=line.marks.taken_back + 1))
        return True

    @property
    def _in_lane(self) -> int:
        return len(self._calls) + self.neighbours.in_lane

    @property
    def _ours(self) -> int:
        return max(self._in_lane + self.neighbours.in_other_lanes, 1)

    @property
    def _trusts_the_cap(self) -> bool:
        return not (self.bounds.is_auto or self.bounds.is_shared or self._limit.has_met_a_queue)

    @property
    def _trusted_until(self) -> float:
        return self._admitted_until + (self._patience if self.round_trip else self._harmless_wait)

    @property
    def _patience(self) -> float:
        return TICK if self.bounds.is_shared else max(PATIENCE_SHARE * self.bounds.timeout, LEAST_PATIENCE)

    @property
    def _harmless_wait(self) -> float:
        if self.bounds.is_shared:
            return SHORT_WAIT
        longest = self._patience / 2
        return longest if self._trusts_the_cap else min(SHORT_WAIT + WAIT_SHARE * self.round_trip, longest)

    @property
    def _harmless_probe(self) -> float:
        """An engine's steps are slower when it is full."""
        return min(self._harmless_wait + 2 * self._limit.quickest_probe, self._patience / 2)

    def _spare(self, seconds: float) -> float:
        """How many of the lane's calls end in that time."""
        return self._in_lane * seconds / self.round_trip if self.round_trip else 0

    def _ahead_of(self, sent_at: float) -> int:
        return self.neighbours.older + sum(line.sent_at < sent_at for line in self._calls)

    def _see_probe_wait(self, sent_at: float, now: float) -> None:
        queue = self._probe.stuck(self._ahead_of(sent_at), for_too_long=now >= sent_at + self._patience)
        # So far this is only the most that may run, which is no reason to send more.
        self._see_queue(queue, min(self._spare(self._harmless_probe), self.limit - queue.running), now)
        self._look_at = now + STUCK_LOOKS * self._patience + 2 * self._limit.quickest_probe

    def _see_no_queue(self, most: int, now: float) -> None:
        self._queue, self._waiting, self._admitted_until = None, {}, now
        if now < self._grow_at:  # too soon to tell, so look again when it is not
            self._look_at = min(self._look_at, self._grow_at)
        elif self._limit.none_wait(self._in_lane, most, now):
            # A call takes its cache only as it grows. So near a known limit, each step is given time to show.
            self._grow_at = now + (self._harmless_wait if self._limit.has_met_a_queue else TICK)
            self._look_at, self._grown_at = min(self._look_at, self._grow_at), now
        self._limit.reached(self.bounds.cap)

    def _see_queue(self, queue: ServerQueue, spare: float, now: float) -> None:
        self._queue = queue
        self._limit.some_wait(queue.running, round(spare))
        self._mark(queue, now)

    def _follow(self, load: Load, now: float) -> None:
        in_lane, ours = self._in_lane, self._ours
        self._is_swamped = load.waiting > load.running / 2
        most = self._part_of(self._cache.calls(load, cache.FULL, self.round_trip, now), max(ours, load.running))
        if load.waiting * in_lane / ours <= min(self._spare(self._harmless_wait), load.running) / 2:
            self._see_no_queue(most, now)
        elif now < self._grown_at + SHORT_WAIT + self._limit.quickest_probe:  # they may only wait for its next step
            self._look_at = now + TICK
        else:  # other callers' calls are taken to be the youngest, so that none of ours is cut for them
            waiting = min(load.waiting, max(ours - load.running, 0)) * in_lane / ours
            spare = self._spare(self._harmless_wait) if most > in_lane else 0
            self._see_queue(ServerQueue(in_lane - round(waiting), now), max(spare, 1), now)

    def _leave_room(self, load: Load, now: float) -> None:
        fit = self._cache.calls(load, shared.CACHE_SHARE, self.round_trip, now)
        most = min(
            self._part_of(fit, load.running), self._part_of(self._shared.calls(load, self._ours, now), self._ours)
        )
        if not shared.is_full(load):
            self._see_no_queue(most, now)
            return
        # Whoever it is that waits, our youngest calls make way.
        keep = min(self._in_lane - math.ceil(load.waiting * self._in_lane / self._ours), most)
        self._mark(ServerQueue(keep, now), now)
        self._limit.some_wait(keep, 0)
        self._look_at = now + TICK

    def _part_of(self, calls: float, among: int) -> int:
        """The lane's part of these calls, if it is as large as its part of the calls that it is `among` now."""
        return max(math.ceil(min(calls * max(self._in_lane, 1) / max(among, 1), self.bounds.cap)), 1)

    def _mark(self, queue: ServerQueue, now: float) -> None:
        self._marked_at = now
        waiting = list(self._calls)[max(queue.running - self.neighbours.older, 0) :]
        self._waiting = {
            line: max(line.sent_at, min(queue.since, self._waiting.get(line, math.inf))) for line in waiting
        }
