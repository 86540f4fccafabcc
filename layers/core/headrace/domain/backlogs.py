"""A backlog: one batch's work for one model.

Shards are opened in order and folded into one tally as they finish, so finding work and counting progress
cost the same for twenty thousand shards as for two.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from headrace.domain.recent import SECONDS, Recent
from headrace.domain.records import Key, Record
from headrace.domain.results import Tally
from headrace.domain.shards import Shard, shard_id

RUNNING_PER_OWNER = 4
RATE_SECONDS = 240
STALLED_AFTER = 780  # longer than a request may take, unless WorkerTimeoutSeconds is raised
SAMPLES = 15
A_FEW_LINES = 8


@dataclass
class Backlog(Record):
    model: str
    batch_id: str
    part: int  # the model's place in the batch's plan
    owner: str
    endpoint: str
    created_at: float
    deadline: int
    keep_until: int
    shards: int
    lines: int
    opened: int = 0
    open: list[int] = field(default_factory=list)
    closed: Tally = field(default_factory=Tally)
    stopped: bool = False
    samples: list[tuple[float, int]] = field(default_factory=list)  # (time, lines done), a minute apart
    recent: Recent = field(default_factory=Recent)  # of the closed shards

    @staticmethod
    def partition(model: str) -> str:
        return f"backlog#{model}"

    @classmethod
    def at(cls, model: str, batch_id: str) -> Key[Self]:
        return Key(cls, cls.partition(model), batch_id)

    @property
    def key(self) -> Key[Self]:
        return self.at(self.model, self.batch_id)

    @property
    def ttl(self) -> int:
        return self.keep_until

    @property
    def finished(self) -> bool:
        return self.opened == self.shards and not self.open

    @property
    def unopened_lines(self) -> int:
        """About."""
        return self.lines * (self.shards - self.opened) // self.shards

    def is_wanted(self, now: float) -> bool:
        return not (self.stopped or self.finished) and now < self.deadline

    def shard_id(self, number: int) -> str:
        return shard_id(self.batch_id, self.part, number)

    def open_shard(self, now: float) -> None:
        if not self.stopped and self.opened < self.shards:
            self.samples = self.samples or [(now, self.closed.lines)]
            self.open.append(self.opened)
            self.opened += 1

    def close_shard(self, number: int, shard: Shard) -> None:
        if number in self.open:
            self.open.remove(number)
            self.closed += shard.tally
            self.recent += shard.recent

    def stop(self) -> None:
        self.stopped = True

    def sample(self, done: int, now: float) -> None:
        self.samples = [*self.samples[-SAMPLES + 1 :], (now, done)]

    def wait_for_turn(self) -> None:
        """The time spent waiting says nothing of its rate."""
        self.samples = []

    def warnings(self, done: int, now: float) -> set[str]:
        """What the last quarter of an hour says of a backlog whose turn it is."""
        if not self.samples:
            return set()
        since, before = self.samples[0]
        if done == before:
            return {"stalled"} if now - since >= STALLED_AFTER else set()
        settled = now - since >= RATE_SECONDS
        late = self.steady_rate(done, now) * (self.deadline - now) < self.lines - done
        return {"will_miss_deadline"} if settled and late else set()

    def rate(self, done: int, lately: float, now: float) -> float:
        """Lines a second, over the last few minutes unless the rate of the last half minute contradicts that."""
        steady = self.steady_rate(done, now)
        is_too_slow_to_tell = 0 < steady * SECONDS < A_FEW_LINES and lately * SECONDS < A_FEW_LINES
        return steady if is_too_slow_to_tell or 0.8 * lately < steady < 1.25 * lately else lately

    def steady_rate(self, done: int, now: float) -> float:
        if not self.samples:
            return 0.0
        then, before = next((s for s in self.samples[:-1] if now - s[0] <= RATE_SECONDS + 60), self.samples[-1])
        return max(done - before, 0) / max(now - then, 1.0)


def running(
    backlogs: Iterable[Backlog], waiting: Mapping[str, int], room: int, priority: Callable[[Backlog], int]
) -> list[Backlog]:
    """Of the backlogs that may be sent, those whose turn it is. Every owner's first comes first.

    Each owner's go in the order of their priorities, and then of their deadlines. One waits only while those ahead of
    it have enough lines to fill the `room`, and either outrank it or are a few. `waiting` gives the lines of each
    batch that are claimed and not yet sent.
    """
    busy: Counter[str] = Counter()
    supply: Counter[str] = Counter()
    outranking: dict[tuple[str, int], int] = {}  # the supply of an owner's batches above a priority
    ranked = []
    for backlog in sorted(backlogs, key=lambda backlog: (-priority(backlog), backlog.deadline, backlog.created_at)):
        owner = backlog.owner
        is_outranked = outranking.setdefault((owner, priority(backlog)), supply[owner]) > room
        if not is_outranked and (busy[owner] < RUNNING_PER_OWNER or supply[owner] < room):
            ranked.append((busy[owner], backlog))
            lines = backlog.unopened_lines + waiting.get(backlog.batch_id, 0)
            if lines:
                busy[owner] += 1
                supply[owner] += lines
    return [backlog for _, backlog in sorted(ranked, key=lambda pair: pair[0])]
