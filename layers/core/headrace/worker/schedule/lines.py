"""Claimed lines, as a worker holds them in memory."""

from dataclasses import dataclass, field

import msgspec

from headrace.batches.results.lines import ResultLine
from headrace.batches.shards.backlog import Backlog
from headrace.batches.shards.shard import Claim, Marks, Shard, Tally, bits
from headrace.inputs.references import Reference, references_in
from headrace.models.backends.replies import Example

SUSPECT_STRIKES = 2


class ShardLine(msgspec.Struct, frozen=True):
    """A line as a worker gets it."""

    position: int  # in its shard
    id: str  # of its result
    custom_id: str
    body: bytes
    shared: int = 0  # about how many characters of its prompt the line before it has too


@dataclass(eq=False)
class Holding:
    """One claim on one shard, and what has happened to its lines since the last flush."""

    backlog: Backlog
    shard: int
    token: str
    claim: Claim
    unfinished: int  # the lines that wait or are in flight here
    body_bytes: int = 0
    results: dict[int, ResultLine] = field(default_factory=dict)
    result_bytes: int = 0
    marks: dict[int, Marks] = field(default_factory=dict)
    flushes: int = 0
    is_whole: bool = False  # it has every line of the shard that is not done, so there is none to look for

    @property
    def shard_id(self) -> str:
        return self.backlog.shard_id(self.shard)

    @property
    def has_urgent_news(self) -> bool:
        """Anything but the results of a shard that is still under way."""
        has_given_back = (self.unfinished | bits(self.results)) != self.claim.lines
        return bool(self.marks) or not self.unfinished or has_given_back or self.claim.is_asked

    def hold(self, shard: Shard, stored: list[ShardLine]) -> list["Line"]:
        self.body_bytes = sum(len(line.body) for line in stored)
        self.is_whole = len(shard.claims) == 1
        return [self._line(it, shard.marks.get(it.position, Marks())) for it in stored]

    def _line(self, it: ShardLine, marks: Marks) -> "Line":
        references = references_in(it.body, self.backlog.endpoint)
        return Line(self, it.position, it.id, it.custom_id, it.body, marks, it.shared, references)

    def flushed(self, results: dict[int, ResultLine], marks: dict[int, Marks]) -> None:
        for position, result in results.items():
            del self.results[position]
            self.result_bytes -= len(result.text)
        self.marks = {position: mark for position, mark in self.marks.items() if marks.get(position) != mark}


@dataclass(eq=False, slots=True)
class Line:
    """One line, from its claim to its result."""

    holding: Holding
    position: int
    id: str
    custom_id: str
    body: bytes
    marks: Marks
    shared: int = 0  # how much of its prompt the line before it has too
    references: tuple[Reference, ...] = ()  # to the files that are not in its body yet
    file_bytes: int = 0  # about how large they are, once a fetch has found them too large to read
    request_id: str = ""
    sent_at: float = 0.0
    crowd: int = 0  # the calls in flight at that server then
    due: float = 0.0
    failed_on: str = ""  # the server that last failed it while passing its checks
    was_refused: bool = False  # with a 400
    overloads: int = 0
    hang_ups: int = 0  # on a silent server
    has_waited: bool = False  # its call has stood too long in a queue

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

    @property
    def is_held(self) -> bool:
        return bool(self.holding.unfinished >> self.position & 1)

    def take_files(self, body: bytes) -> None:
        self.holding.body_bytes += len(body) - len(self.body)
        self.body, self.references = body, ()

    def mark(self, marks: Marks) -> None:
        self.marks = self.holding.marks[self.position] = marks

    def finish(self, result: ResultLine) -> None:
        if self.marks.loops:
            loops = Tally(loops=self.marks.loops, loop_tokens=self.marks.loop_tokens)
            result = ResultLine(result.text, result.tally + loops)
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
