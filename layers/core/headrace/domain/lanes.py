"""A lane: one part of a model's cap, and the shares into which it is divided at the moment.

The holder is the one worker that may start lines. Predecessors keep a share for the calls that they still
have in flight, and a check borrows one. A share grows only into what the others leave, so the cap holds.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from headrace.domain.leases import LEASE, extended
from headrace.domain.models import Model
from headrace.domain.records import Key, Record
from headrace.domain.replies import Trouble
from headrace.domain.servers import Endings, Health, Search, ServerState

RECENT = 10.0  # a success this fresh stands for a check
STALE = 60.0  # a lane that has been empty for longer begins with a check


@dataclass
class Share:
    until: float
    calls: int = 0
    wants: int = 0  # a guest's request, which the holder makes room for
    in_flight: dict[str, int] = field(default_factory=dict)  # by server; a guest does not say
    reported: dict[str, Endings] = field(default_factory=dict)


@dataclass(frozen=True)
class Strain:
    """Why the holder may be sending less than its servers would take."""

    backed_up: bool = False  # answers come faster than they can be stored
    short_of_memory: bool = False
    has_suspects: bool = False


@dataclass(frozen=True)
class Neighbours:
    """What other workers are doing at one server."""

    in_lane: int = 0  # the calls of predecessors and guests
    in_other_lanes: int = 0
    lanes: int = 1  # that are held
    limit: float | None = None  # for all lanes together, where another lane is the one that finds it
    saw_it_down: bool = False


@dataclass
class Lane(Record):
    """Servers go by their replica's `Model.address`."""

    model: str
    number: int
    holder: str | None = None
    leaving: bool = False
    shares: dict[str, Share] = field(default_factory=dict)
    servers: dict[str, ServerState] = field(default_factory=dict)
    strain: Strain = field(default_factory=Strain)
    # Running totals of the calls that ended after their worker had retired. Where calls take minutes, that is all.
    ended: dict[str, Endings] = field(default_factory=dict)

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

    def others_calls_to(self, address: str, party: str) -> int:
        return sum(share.in_flight.get(address, share.calls) for name, share in self.shares.items() if name != party)

    def server(self, address: str) -> ServerState:
        return self.servers.get(address) or ServerState()

    @property
    def in_flight(self) -> int:
        return sum(server.in_flight for server in self.servers.values())

    def trouble(self) -> Trouble | None:
        """What is wrong, if every server is down."""
        troubles = [server.health.trouble for server in self.servers.values()]
        return troubles[0] if troubles and all(troubles) else None

    def room(self, party: str, cap: int) -> int:
        """How many calls the holder may have in flight."""
        return max(cap - sum(max(s.calls, s.wants) for name, s in self.shares.items() if name != party), 0)

    def vouches(self, address: str, endpoint: str, since: float, now: float) -> bool:
        """Whether it has seen that server answer on the endpoint: after `since`, or just now while at work."""
        health = self.server(address).health
        if health.trouble or endpoint not in health.names:
            return False
        return health.healthy_at > since or (self.is_held(now) and now - health.healthy_at < RECENT)

    def take(self, worker: str, cap: int, now: float) -> None:
        if self.holder == worker or not self.is_free(now):
            return
        if not any(share.until > now - STALE for share in self.shares.values() if not share.wants):
            self.servers = {address: _lasting(server, now) for address, server in self.servers.items()}
            self.strain, self.ended = Strain(), {}
        self.shares = self._live_shares(now)
        self.holder, self.leaving = worker, False
        self.shares[worker] = Share(now + LEASE, self.room(worker, cap))

    def renew(self, worker: str, cap: int, needs: int, now: float) -> None:
        """Keep the `needs` calls that the worker may have in flight. The holder also gets what is unused."""
        self.shares = self._live_shares(now)
        if share := self.shares.get(worker):
            share.until = extended(share.until, now)
            share.calls = max(needs, self.room(worker, cap) if self.holder == worker else 0)

    def report(self, worker: str, servers: Mapping[str, ServerState], strain: Strain, *, leaving: bool) -> None:
        if self.holder == worker:
            self.servers, self.strain, self.leaving = dict(servers), strain, leaving

    def tell(self, worker: str, in_flight: Mapping[str, int], ended: Mapping[str, Endings]) -> None:
        """`ended` holds the worker's own running totals."""
        if share := self.shares.get(worker):
            for address, total in ended.items():
                news = total - share.reported.get(address, Endings())
                self.ended[address] = self.ended.get(address, Endings()) + news
            share.in_flight, share.reported = dict(in_flight), dict(ended)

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

    def leave(self, party: str) -> None:
        self.step_down(party)
        self.shares.pop(party, None)

    def note_check(self, address: str, endpoint: str, name: str | None, now: float) -> None:
        """A guest's check has passed. While a worker holds the lane, that worker's word counts."""
        if not self.is_held(now):
            server = _lasting(self.server(address), now)
            self.servers[address] = replace(
                server, health=Health(int(now), None, server.health.names | {endpoint: name})
            )

    def note_finding(self, address: str, trouble: Trouble | None, now: float) -> None:
        """What a guest has found of a server that no worker uses, for whoever asks how it is doing."""
        if not self.is_held(now):
            server = self.server(address)
            health = Health(server.health.healthy_at, trouble) if trouble else Health(int(now))
            self.servers[address] = replace(server, health=health)

    def _live_shares(self, now: float) -> dict[str, Share]:
        return {name: share for name, share in self.shares.items() if share.until > now}


def _lasting(server: ServerState, now: float) -> ServerState:
    """What still holds when the work has had a break: the limit that was found, and a recent success."""
    is_fresh = now - server.health.healthy_at < STALE and not server.health.trouble
    search = server.search
    found = Search(search.base or search.limit, search.ramping, search.step, since=now)
    return ServerState(server.health if is_fresh else Health(), search=found)


def steering_lane(lanes: Sequence[Lane], now: float) -> Lane:
    """The one that finds the limit for all."""
    return next((lane for lane in lanes if lane.is_held(now)), lanes[0])


def open_lanes(model: Model, lanes: Sequence[Lane], now: float) -> Sequence[Lane]:
    """Those that a worker may take. Under `auto` they open as the limit grows."""
    return lanes[: lanes_needed(model, steering_lane(lanes, now))]


def lanes_needed(model: Model, steering: Lane) -> int:
    if not model.is_auto:
        return model.lanes
    limit = sum(steering.server(replica.address).search.limit for replica in model.replicas)
    return math.ceil(limit / model.lane_cap(0))
