"""A lane: one part of a model's cap, and the shares into which it is divided at the moment.

The holder is the one worker that may start lines. Predecessors keep a share for the calls that they still
have in flight, and a check borrows one. A share grows only into what the others leave, so the cap holds.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

from headrace.domain.leases import LEASE, extended
from headrace.domain.records import Key, Record
from headrace.domain.replies import Trouble

RECENT = 10.0  # a success this fresh stands for a check
FIRST_SIZE = 8


@dataclass
class Learned:
    """What a window knows of its endpoint. It passes from a worker to its successor."""

    size: float = FIRST_SIZE
    limited_by: Literal["refusals", "timeouts"] | None = None
    round_trip: float = 0.0
    calm_rounds: float = 0.0
    recent_answers: float = 0.0  # in about the last request timeout


@dataclass(frozen=True)
class Endings:
    """How calls ended after their worker had retired. Where calls take minutes, that is all of them."""

    answers: int = 0
    seconds: float = 0.0  # that those answers took, together
    timeouts: int = 0

    def __add__(self, other: "Endings") -> "Endings":
        return Endings(self.answers + other.answers, self.seconds + other.seconds, self.timeouts + other.timeouts)

    def __sub__(self, other: "Endings") -> "Endings":
        return Endings(self.answers - other.answers, self.seconds - other.seconds, self.timeouts - other.timeouts)


@dataclass
class Share:
    until: float
    calls: int = 0
    wants: int = 0  # a guest's request, which the holder makes room for
    told: Endings = field(default_factory=Endings)


@dataclass(frozen=True)
class Health:
    address: str = ""
    healthy_at: int = 0
    trouble: Trouble | None = None


@dataclass(frozen=True)
class Gauges:
    """What the holder has learned, for its successor and for anyone who asks why a batch waits."""

    window: Learned
    in_flight: int
    overloaded: bool
    backed_up: bool = False  # answers come faster than they can be stored


@dataclass
class Lane(Record):
    model: str
    number: int
    holder: str | None = None
    leaving: bool = False
    shares: dict[str, Share] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    gauges: Gauges | None = None
    endings: Endings = field(default_factory=Endings)  # a running total, whose growth the holder learns from

    @classmethod
    def at(cls, model: str, number: int) -> Key[Self]:
        return Key(cls, f"lane#{number}#{model}")

    @property
    def key(self) -> Key[Self]:
        return self.at(self.model, self.number)

    def is_held(self, now: float) -> bool:
        return self.holder in self._live_shares(now)

    def is_free(self, now: float) -> bool:
        return self.leaving or not self.is_held(now)

    def others_calls(self, party: str) -> int:
        return sum(share.calls for name, share in self.shares.items() if name != party)

    def room(self, party: str, cap: int) -> int:
        """How many calls the holder may have in flight."""
        return max(cap - sum(max(s.calls, s.wants) for name, s in self.shares.items() if name != party), 0)

    def vouches(self, address: str, since: float, now: float) -> bool:
        """Whether it has seen the model answer at `address`: after `since`, or just now while at work."""
        if self.health.address != address or self.health.trouble:
            return False
        return self.health.healthy_at > since or (self.is_held(now) and now - self.health.healthy_at < RECENT)

    def take(self, worker: str, cap: int, now: float) -> None:
        if self.holder == worker or not self.is_free(now):
            return
        self.shares = self._live_shares(now)
        if not self.shares:
            self.gauges = None  # what was learned long ago is no guide
        self.holder, self.leaving = worker, False
        self.shares[worker] = Share(now + LEASE, self.room(worker, cap))

    def renew(self, worker: str, cap: int, needs: int, now: float) -> None:
        """Keep the `needs` calls that the worker may have in flight. The holder also gets what is unused."""
        self.shares = self._live_shares(now)
        if share := self.shares.get(worker):
            share.until = extended(share.until, now)
            share.calls = max(needs, self.room(worker, cap) if self.holder == worker else 0)

    def report(self, worker: str, health: Health, gauges: Gauges, *, leaving: bool) -> None:
        if self.holder == worker:
            self.health, self.gauges, self.leaving = health, gauges, leaving

    def tell(self, worker: str, endings: Endings) -> None:
        """`endings` is the worker's own running total."""
        if share := self.shares.get(worker):
            self.endings, share.told = self.endings + (endings - share.told), endings

    def excess(self, cap: int, now: float) -> int:
        """The calls by which it is still above a cap that has been divided anew."""
        return max(sum(share.calls for share in self._live_shares(now).values()) - cap, 0)

    def step_down(self, worker: str) -> None:
        if self.holder == worker:
            self.holder, self.leaving = None, False

    def borrow(self, guest: str, cap: int, calls: int, now: float) -> None:
        """Ask for room, or keep it. The guest's share has `calls` once the others have left that many."""
        self.shares = self._live_shares(now)
        share = self.shares.setdefault(guest, Share(now + LEASE))
        share.until, share.wants = extended(share.until, now), calls
        if cap - self.others_calls(guest) >= calls:
            share.calls = calls

    def leave(self, party: str, health: Health | None = None) -> None:
        self.step_down(party)
        self.shares.pop(party, None)
        if health:
            self.health = health

    def _live_shares(self, now: float) -> dict[str, Share]:
        return {name: share for name, share in self.shares.items() if share.until > now}
