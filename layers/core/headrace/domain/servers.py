"""What workers have learned of one server. It is kept on the lane, for successors and for anyone who asks."""

import math
import operator
from dataclasses import dataclass, field
from typing import Literal

from headrace.domain.answers import Answer
from headrace.domain.replies import Trouble

FIRST_LIMIT = 8
READ_TOKEN = 0.05  # what reading a token costs an engine, against writing one


@dataclass(frozen=True)
class Endings:
    """How some calls ended."""

    answers: int = 0
    seconds: float = 0.0  # that those answers took, together
    work: float = 0.0  # what they cost the server, in tokens written
    timeouts: int = 0  # that were the server's fault
    crowd: int = 0  # the calls in flight when each of the answered ones was sent, summed
    squared_seconds: float = 0.0
    squared_work: float = 0.0

    @classmethod
    def of(cls, answer: Answer, seconds: float, crowd: int) -> "Endings":
        work = answer.output_tokens + READ_TOKEN * answer.input_tokens or 1
        return cls(1, seconds, work, 0, crowd, seconds**2, work**2)

    def __add__(self, other: "Endings") -> "Endings":
        return Endings(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Endings") -> "Endings":
        return Endings(*map(operator.sub, vars(self).values(), vars(other).values()))

    @property
    def queue(self) -> Literal["short", "long"] | None:
        """A wait is alike for all, so it makes their times vary less than their lengths. Equal lengths tell nothing."""
        lengths = _spread(self.answers, self.work, self.squared_work)
        times = _spread(self.answers, self.seconds, self.squared_seconds)
        if lengths < 0.2 or 0.45 * lengths < times < 0.75 * lengths:
            return None
        return "long" if times <= 0.45 * lengths else "short"


def _spread(count: int, total: float, squares: float) -> float:
    """The standard deviation, over the mean."""
    return math.sqrt(max(count * squares / total**2 - 1, 0)) if total else 0.0


@dataclass(frozen=True)
class Health:
    healthy_at: int = 0
    trouble: Trouble | None = None
    # The endpoints on which it has answered, each with the model's name as those replies give it.
    names: dict[str, str | None] = field(default_factory=dict)


@dataclass
class Pushback:
    """What refusals and timeouts have shown."""

    window: float = FIRST_LIMIT
    limited_by: Literal["refusals", "timeouts"] | None = None
    round_trip: float = 0.0
    calm_rounds: float = 0.0
    recent_answers: float = 0.0  # in about the last request timeout


@dataclass
class Search:
    """How far `auto` or `shared` has come in finding the limit, for all lanes together."""

    limit: float = FIRST_LIMIT
    ramping: bool = True  # it has yet to find the server full
    step: float = 4.0  # by which the next trial multiplies the limit. Few servers are full at the first one
    misses: int = 0
    base: float = 0.0  # during a trial, the limit before it
    at_base: Endings = field(default_factory=Endings)
    since: float = 0.0  # when the present measurement began
    measured: Endings = field(default_factory=Endings)


@dataclass
class Uptime:
    """How it last went down, which decides how far a crash may be held against a line."""

    since: float = 0.0  # when it came up, or was last given a line on trial
    steady_at: float = 0.0  # lines on trial wait for it to stay up until then
    must_last: float = 0.0
    fell_at: float = 0.0
    was_down_for: float = 0.0
    fell_idle: bool = False  # the last time, no line was in flight
    is_unsteady: bool = False  # that has been seen at all


@dataclass(frozen=True)
class ServerState:
    health: Health = field(default_factory=Health)
    pushback: Pushback = field(default_factory=Pushback)
    search: Search = field(default_factory=Search)
    uptime: Uptime = field(default_factory=Uptime)
    in_flight: int = 0  # in this lane
    limit: int = FIRST_LIMIT  # in this lane, at the moment
    silent_since: int | None = None
