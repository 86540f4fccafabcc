"""Which line goes next: owners evenly, then each owner's batches evenly, within each owner's pace."""

import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from random import Random

from headrace.domain.backlogs import Backlog
from headrace.worker.policy.jobs import Job

SUSPECTS_AT_ONCE = 16  # one at a time, two plain restarts would idle the endpoint for hours
MOST_BYSTANDERS = 32  # more lines than this that keep failing together are simply bad lines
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
class Queue:
    """One batch's lines that wait in this worker."""

    owner: str
    fresh: deque[Job] = field(default_factory=deque)
    retries: list[tuple[float, int, Job]] = field(default_factory=list)  # a heap, by when each is due
    suspects: list[tuple[float, int, Job]] = field(default_factory=list)
    turn: int = 0
    sent: deque[float] = field(default_factory=deque)  # in the last half second

    def jobs(self) -> list[Job]:
        return [*self.fresh, *(job for _, _, job in self.retries + self.suspects)]


class Scheduler:
    def __init__(self, lane: int, random: Random) -> None:
        self.in_quarantine = False  # whether this worker may send suspects
        self._lane, self._random = lane, random
        self._queues: dict[str, Queue] = {}
        self._paces: dict[str, Pace] = {}
        self._out_by_owner: Counter[str] = Counter()
        self._out_by_batch: Counter[str] = Counter()
        self._owner_turn: Counter[str] = Counter()
        self._suspects_out: set[Job] = set()
        self._fresh_first = False
        self._turns = itertools.count(1)

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects_out) or any(queue.suspects for queue in self._queues.values())

    def serve(self, backlogs: Iterable[Backlog]) -> list[Job]:
        """Serve just these batches from now on. Returns the waiting lines of the others."""
        before = self._queues
        self._queues = {b.batch_id: before.pop(b.batch_id, Queue(b.owner)) for b in backlogs}
        return [job for queue in before.values() for job in queue.jobs()]

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        withdrawn = []
        for queue in self._queues.values():
            if found := list(filter(unwanted, queue.jobs())):
                withdrawn += found
                queue.fresh = deque(job for job in queue.fresh if not unwanted(job))
                queue.retries = sorted(entry for entry in queue.retries if not unwanted(entry[2]))
                queue.suspects = sorted(entry for entry in queue.suspects if not unwanted(entry[2]))
        return withdrawn

    def set_paces(self, per_minute: Mapping[str, int], lanes: int, now: float) -> None:
        before, self._paces = self._paces, {}
        for owner, rate in per_minute.items():
            pace = before.get(owner)
            unchanged = pace and (pace.per_minute, pace.lanes) == (rate, lanes)
            self._paces[owner] = pace if pace and unchanged else Pace.starting(rate, self._lane, lanes, now)

    def add(self, job: Job, due: float | None = None) -> bool:
        """Queue a line, unless its batch is not being served."""
        queue = self._queues.get(job.batch_id)
        if queue is None:
            return False
        job.goes_alone &= len(queue.suspects) < MOST_BYSTANDERS
        if job.is_suspect:
            heapq.heappush(queue.suspects, (due or 0, next(self._turns), job))
        elif due is not None or job.marks.rebuffs:
            heapq.heappush(queue.retries, (due or 0, next(self._turns), job))
        elif job.marks.strikes:
            # Scattered, so that few of a crash's bystanders meet its culprit again.
            queue.fresh.insert(self._random.randint(0, len(queue.fresh)), job)
        else:
            queue.fresh.append(job)
        return True

    def put_a_fresh_line_first(self) -> bool:
        """Ahead of the retries, if there is any."""
        self._fresh_first = any(queue.fresh for queue in self._queues.values())
        return self._fresh_first

    def next(self, now: float) -> Job | None:
        """The line to send now. It counts as out until it is `back`."""
        ready = [batch_id for batch_id, queue in self._queues.items() if self._ready_at(queue) <= now]
        if not ready:
            return None
        batch_id = min(ready, key=self._standing)
        queue = self._queues[batch_id]
        if self._fresh_first and queue.fresh:
            # Any but the next, which resembles the refused one, since they are sorted by prompt.
            job, self._fresh_first = self._random.choice(queue.fresh), False
            queue.fresh.remove(job)
        elif self._suspect_due(queue) <= now:
            job = heapq.heappop(queue.suspects)[2]
            self._suspects_out.add(job)
        elif queue.retries and queue.retries[0][0] <= now:
            job = heapq.heappop(queue.retries)[2]
        else:
            job = queue.fresh.popleft()
        self._out_by_owner[queue.owner] += 1
        self._out_by_batch[batch_id] += 1
        queue.turn = self._owner_turn[queue.owner] = next(self._turns)
        queue.sent.append(now)
        if pace := self._paces.get(queue.owner):
            pace.spend(now)
        return job

    def back(self, job: Job) -> None:
        self._out_by_owner[job.holding.backlog.owner] -= 1
        self._out_by_batch[job.batch_id] -= 1
        self._suspects_out.discard(job)

    def ready_at(self) -> float:
        return min(map(self._ready_at, self._queues.values()), default=math.inf)

    def hungry(self, reserve: int, now: float) -> list[str]:
        """The batches that are about to run out of fresh lines."""
        for queue in self._queues.values():
            while queue.sent and queue.sent[0] < now - 0.5:
                queue.sent.popleft()
        return [
            batch_id
            for batch_id, queue in self._queues.items()
            if len(queue.fresh) <= max(len(queue.sent), 0 if queue.owner in self._paces else reserve)
        ]

    def _standing(self, batch_id: str) -> tuple[int, int, int, int]:
        queue = self._queues[batch_id]
        owner = queue.owner
        return self._out_by_owner[owner], self._owner_turn[owner], self._out_by_batch[batch_id], queue.turn

    def _ready_at(self, queue: Queue) -> float:
        due = 0.0 if queue.fresh else queue.retries[0][0] if queue.retries else math.inf
        due = min(due, self._suspect_due(queue))
        pace = self._paces.get(queue.owner)
        return max(due, pace.due) if pace else due

    def _suspect_due(self, queue: Queue) -> float:
        if not (queue.suspects and self.in_quarantine) or len(self._suspects_out) >= SUSPECTS_AT_ONCE:
            return math.inf
        due, _, job = queue.suspects[0]
        would_share = self._suspects_out and any(each.is_on_last_chance for each in (job, *self._suspects_out))
        return math.inf if would_share else due
