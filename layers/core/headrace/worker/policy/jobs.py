"""Claimed lines, as a worker holds them in memory."""

from dataclasses import dataclass, field

from headrace.domain.backlogs import Backlog
from headrace.domain.plans import ShardLine
from headrace.domain.replies import Example
from headrace.domain.results import Result
from headrace.domain.shards import Claim, Marks, Shard

SUSPECT_STRIKES = 2


@dataclass(eq=False)
class Holding:
    """One claim on one shard, and what has happened to its lines since the last flush."""

    backlog: Backlog
    shard: int
    token: str
    claim: Claim
    unfinished: int  # the lines that wait or are in flight here
    body_bytes: int = 0
    results: dict[int, Result] = field(default_factory=dict)
    result_bytes: int = 0
    marks: dict[int, Marks] = field(default_factory=dict)
    flushes: int = 0
    is_whole: bool = False  # it has every line of the shard that is not done, so there is none to look for

    @property
    def shard_id(self) -> str:
        return self.backlog.shard_id(self.shard)

    @property
    def has_news(self) -> bool:
        return bool(self.results or self.marks) or self.unfinished != self.claim.lines

    def jobs(self, shard: Shard, lines: list[ShardLine]) -> list["Job"]:
        self.body_bytes = sum(len(line.body) for line in lines)
        self.is_whole = len(shard.claims) == 1
        return [
            Job(self, it.position, it.id, it.custom_id, it.body, shard.marks.get(it.position, Marks()), it.shared)
            for it in lines
        ]

    def flushed(self, results: dict[int, Result], marks: dict[int, Marks]) -> None:
        for position, result in results.items():
            del self.results[position]
            self.result_bytes -= len(result.text)
        self.marks = {position: mark for position, mark in self.marks.items() if marks.get(position) != mark}


@dataclass(eq=False, slots=True)
class Job:
    """One line, from its claim to its result."""

    holding: Holding
    position: int
    id: str
    custom_id: str
    body: bytes
    marks: Marks
    shared: int = 0  # how much of its prompt the line before it has too
    request_id: str = ""
    sent_at: float = 0.0
    crowd: int = 0  # the calls in flight at that server then
    due: float = 0.0
    failed_on: str = ""  # the server that last failed it while passing its checks
    was_refused: bool = False  # with a 400
    overloads: int = 0
    hang_ups: int = 0

    @property
    def batch_id(self) -> str:
        return self.holding.backlog.batch_id

    @property
    def example(self) -> Example:
        return Example(self.holding.backlog.endpoint, self.body)

    @property
    def is_fresh(self) -> bool:
        """How such a line fares is evidence about the server."""
        return not (self.marks.attempts or self.marks.rebuffs or self.overloads)

    @property
    def is_suspect(self) -> bool:
        return self.marks.strikes >= SUSPECT_STRIKES

    def mark(self, marks: Marks) -> None:
        self.marks = self.holding.marks[self.position] = marks

    def finish(self, result: Result) -> None:
        self.holding.results[self.position] = result
        self.holding.result_bytes += len(result.text)
        self._let_go()

    def give_back(self) -> None:
        """Let go of the line. Without a result, the next flush frees it for another claim."""
        self.holding.is_whole = False
        self._let_go()

    def _let_go(self) -> None:
        self.holding.unfinished &= ~(1 << self.position)
        self.holding.body_bytes -= len(self.body)
