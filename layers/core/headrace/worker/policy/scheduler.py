"""Which line goes next.

Owners share the calls in flight by their weights, each within its pace. Of an owner's batches the highest priority
goes first, then the nearest of the deadlines that are at risk, and the rest share evenly.
"""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from random import Random

from headrace.domain.backlogs import Backlog
from headrace.domain.steering import Steering
from headrace.worker.policy.batch_queue import BatchQueue
from headrace.worker.policy.deadlines import at_risk
from headrace.worker.policy.jobs import Job

BURST = 0.5  # seconds of unused pace that may be made up at once


@dataclass
class Pace:
    """One lane's part of an owner's rate."""

    per_minute: int
    lanes: int
    due: float

    @classmethod
    def starting(cls, per_minute: int, lane: int, lanes: int, now: float) -> "Pace":
        # Lanes take turns on a grid fixed to the clock, so neither they nor their successors bunch up.
        step = 60 / per_minute
        return cls(per_minute, lanes, (math.ceil((now / step - lane) / lanes) * lanes + lane) * step)

    def spend(self, now: float) -> None:
        self.due = max(self.due, now - BURST) + 60 * self.lanes / self.per_minute


@dataclass
class Served:
    """A batch whose turn it is."""

    backlog: Backlog
    queue: BatchQueue
    turn: int = 0
    priority: int = 0
    due_by: float = math.inf  # its deadline, while that is at risk
    sent: deque[float] = field(default_factory=deque)  # in the last half second

    def lines_left(self, lanes: int) -> int:
        """About, taking each other lane to hold as many as this one."""
        backlog = self.backlog
        return backlog.unopened_lines + self.queue.fresh * min(lanes, max(len(backlog.open), 1))


class Scheduler:
    def __init__(self, lane: int, random: Random) -> None:
        self._lane, self._random = lane, random
        self._served: dict[str, Served] = {}
        self._paces: dict[str, Pace] = {}
        self._weights: dict[str, int] = {}
        self._out_by_owner: Counter[str] = Counter()
        self._out_by_batch: Counter[str] = Counter()
        self._retries_out: dict[str, set[Job]] = {}
        self._owner_turn: Counter[str] = Counter()
        self._turns = itertools.count(1)

    def serve(self, backlogs: Iterable[Backlog]) -> list[Job]:
        """Serve just these batches from now on. Returns the waiting lines of the others."""
        before, self._served = self._served, {}
        for backlog in backlogs:
            served = before.pop(backlog.batch_id, None) or Served(backlog, BatchQueue(self._random))
            self._served[backlog.batch_id], served.backlog = served, backlog
        return [job for served in before.values() for job in served.queue.jobs()]

    def steer(self, steering: Steering, lanes: int, round_trip: float, now: float) -> None:
        """`round_trip` is how long a call takes, or 0 if that is not yet known."""
        terms, equals = steering.terms, defaultdict(list)
        self._weights = {owner: each.weight for owner, each in terms.items()}
        paces = {owner: each.requests_per_minute for owner, each in terms.items() if each.requests_per_minute}
        self._set_paces(paces, lanes, now)
        for served in self._served.values():
            served.priority = steering.priority(served.backlog)
            equals[served.backlog.owner, served.priority].append(served)
        for (owner, _), batches in equals.items():
            rate = self._out_by_owner[owner] * lanes / round_trip if round_trip else 0.0
            work = {it.backlog.batch_id: (it.lines_left(lanes), it.backlog.deadline - now) for it in batches}
            late = at_risk(work, rate)
            for served in batches:
                served.due_by = served.backlog.deadline if served.backlog.batch_id in late else math.inf

    def _set_paces(self, per_minute: Mapping[str, int], lanes: int, now: float) -> None:
        before, self._paces = self._paces, {}
        for owner, rate in per_minute.items():
            pace = before.get(owner)
            unchanged = pace and (pace.per_minute, pace.lanes) == (rate, lanes)
            self._paces[owner] = pace if pace and unchanged else Pace.starting(rate, self._lane, lanes, now)

    def add(self, job: Job, due: float | None = None) -> bool:
        """Queue a line, unless its batch is not being served."""
        if served := self._served.get(job.batch_id):
            served.queue.add(job, due)
        return served is not None

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        return [job for served in self._served.values() for job in served.queue.withdraw(unwanted)]

    def release(self, server: str) -> None:
        for served in self._served.values():
            served.queue.release(server)

    def ready_at(self, server: str, servers: int) -> float:
        """When there will be a line for this server, one of so many that are up. Suspects do not count."""
        return min((self._ready_at(served, server, servers) for served in self._served.values()), default=math.inf)

    def next(self, server: str, servers: int, now: float) -> Job | None:
        """The line to send to it now. That counts as out until it is `back`."""
        ready = [served for served in self._served.values() if self._ready_at(served, server, servers) <= now]
        if not ready:
            return None
        served = min(ready, key=self._standing)
        batch_id = served.backlog.batch_id
        retries_out = len(self._retries_out.get(batch_id, ()))
        job = served.queue.take(server, servers, now, out=self._out_by_batch[batch_id], retries_out=retries_out)
        self._goes_out(served, job, now)
        return job

    def suspects(self) -> list[Job]:
        return [job for served in self._served.values() for job in served.queue.suspects]

    def next_suspect(self, now: float) -> Job | None:
        """The least suspect of those that may go. It stays queued until it is taken."""
        due = (job for job in self.suspects() if self._paced(job.holding.backlog.owner, job.due) <= now)
        return min(due, key=lambda job: (job.marks.strikes, job.marks.struck_at), default=None)

    def take_suspect(self, job: Job, now: float) -> None:
        served = self._served[job.batch_id]
        served.queue.suspects.remove(job)
        self._goes_out(served, job, now)

    def back(self, job: Job) -> None:
        self._out_by_owner[job.holding.backlog.owner] -= 1
        self._out_by_batch[job.batch_id] -= 1
        self._retries_out.get(job.batch_id, set()).discard(job)

    def any_line(self) -> Job | None:
        return next((job for served in self._served.values() for job in served.queue.jobs()), None)

    def fresh_lines(self) -> dict[str, int]:
        """By batch."""
        return {batch_id: served.queue.fresh for batch_id, served in self._served.items()}

    def hungry(self, reserve: int, now: float) -> set[str]:
        """The batches that are about to run out of fresh lines."""
        for served in self._served.values():
            while served.sent and served.sent[0] < now - 0.5:
                served.sent.popleft()
        return {
            batch_id
            for batch_id, served in self._served.items()
            if served.queue.fresh <= max(len(served.sent), 0 if served.backlog.owner in self._paces else reserve)
        }

    def _goes_out(self, served: Served, job: Job, now: float) -> None:
        owner = served.backlog.owner
        self._out_by_owner[owner] += 1
        self._out_by_batch[job.batch_id] += 1
        if not job.is_fresh:
            self._retries_out.setdefault(job.batch_id, set()).add(job)
        served.turn = self._owner_turn[owner] = next(self._turns)
        served.sent.append(now)
        if pace := self._paces.get(owner):
            pace.spend(now)

    def _standing(self, served: Served) -> tuple[float, ...]:
        owner, batch_id = served.backlog.owner, served.backlog.batch_id
        among_owners = self._out_by_owner[owner] / self._weights.get(owner, 1), self._owner_turn[owner]
        return *among_owners, -served.priority, served.due_by, self._out_by_batch[batch_id], served.turn

    def _ready_at(self, served: Served, server: str, servers: int) -> float:
        return self._paced(served.backlog.owner, served.queue.ready_at(server, servers))

    def _paced(self, owner: str, due: float) -> float:
        pace = self._paces.get(owner)
        return max(due, pace.due) if pace else due
