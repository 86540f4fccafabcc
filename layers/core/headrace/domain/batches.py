"""A batch and its life.

    validating ──> in_progress ──> finalizing ──> completed | expired
        │  │           │
        │  └───────────┴─────────> cancelling ──> cancelled
        └──> failed | expired

Each arrow is one method, which does nothing where the batch is already elsewhere.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, Self

from headrace.domain.backlogs import Backlog
from headrace.domain.errors import Conflict, NotFound
from headrace.domain.faults import Fault, quoted
from headrace.domain.files import Location
from headrace.domain.line_options import LineOptions
from headrace.domain.plans import Part, Plan
from headrace.domain.records import BUCKET_LAG, Key, Listing, Record
from headrace.domain.results import Tally
from headrace.domain.stages import LongStep, Stage

Status = Literal["validating", "in_progress", "finalizing", "cancelling", "completed", "expired", "cancelled", "failed"]
Ending = Literal["completed", "expired", "cancelled"]
ENDED: frozenset[Status] = frozenset({"completed", "expired", "cancelled", "failed"})

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def window_seconds(window: str) -> int:
    match = re.fullmatch(r"([0-9]{1,7})([smhd])", window)
    seconds = int(match[1]) * _UNITS[match[2]] if match else 0
    if not 10 <= seconds <= 7 * 86_400:
        raise ValueError(f"{quoted(window)} is not a completion window. Give one from 10s to 7d, such as 90m or 24h.")
    return seconds


class CannotCancel(Conflict):
    code = "batch_not_cancellable"

    def __init__(self, batch: "Batch") -> None:
        super().__init__(f"Batch {batch.id} is already {batch.status}, so it cannot be cancelled.")


class ResultsGone(NotFound):
    code = "results_gone"

    def __init__(self, batch: "Batch") -> None:
        super().__init__(f"The result files of batch {batch.id} were deleted or have expired. Submit its input again.")


@dataclass
class Batch(Record):
    id: str
    owner: str
    input_file_id: str
    input: Location
    input_size: int
    endpoint: str | None  # None until the first request of an upload has been read
    completion_window: str
    created_at: float
    deadline: int
    keep_until: int
    output_prefix: str
    output_seconds: int
    metadata: dict[str, str] | None = None
    skip_invalid: bool = False
    input_name: str | None = None
    priority: int = 0  # until it ends, what counts is in its owner's Controls
    line_options: LineOptions = field(default_factory=LineOptions)
    warnings: list[str] = field(default_factory=list)  # about its options, for its owner
    retry_of: str | None = None  # then the lines come from that batch's shards, not from `input`
    retry_truncated: bool = False  # and those whose answers were cut at the token limit are among them
    retries: list[str] = field(default_factory=list)

    status: Status = "validating"
    times: dict[Status, int] = field(default_factory=dict)
    run: int = 1  # which execution drives it
    token: str | None = None
    plan: Plan | None = None
    split_at: float | None = None
    grace_from: dict[str, float] = field(default_factory=dict)  # the models that have yet to pass a check
    waiting_for: str | None = None
    is_held: bool = False  # before its start, by a pause or a budget
    ending: Ending | None = None
    stage: Stage | None = None
    warned: list[str] = field(default_factory=list)

    tally: Tally = field(default_factory=Tally)
    is_settled: bool = False  # its owner's usage holds all of it
    cost: float | None = None
    errors: list[Fault] = field(default_factory=list)
    output_file_id: str | None = None
    error_file_id: str | None = None

    @classmethod
    def at(cls, batch_id: str) -> Key[Self]:
        return Key(cls, f"batch#{batch_id}")

    @property
    def key(self) -> Key[Self]:
        return self.at(self.id)

    @property
    def ttl(self) -> int:
        window = self.deadline - int(self.created_at)  # its last answers' objects are that much younger than it
        return self.keep_until + window + BUCKET_LAG

    @property
    def listing(self) -> Listing:
        return Listing.by_age(f"batches#{self.owner}", self.created_at, self.id)

    @property
    def execution_name(self) -> str:
        return self.id if self.run == 1 else f"{self.id}-{self.run}"

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def is_published(self) -> bool:
        """Whether it has ended with every line accounted for."""
        return self.ended and self.status != "failed"

    @property
    def started(self) -> bool:
        return "in_progress" in self.times

    @property
    def long_step(self) -> LongStep | None:
        """The one that it is in, or waiting for."""
        if self.status == "validating" and self.split_at is None:
            return "split"
        return "assemble" if self.ending and not self.ended else None

    @property
    def models(self) -> list[str]:
        return [part.model for part in self.plan.parts] if self.plan else []

    @property
    def source(self) -> str | None:
        """Where its lines came from, for a person. An S3 upload's address is in its metadata."""
        if self.retry_of:
            return f"retry of {self.retry_of}"
        return (self.metadata or {}).get("source") or self.input_name

    def exists(self, now: float) -> bool:
        return now < self.keep_until

    def backlogs(self) -> list[Backlog]:
        """Its backlogs as they are before any work."""
        if not (self.started and self.plan and self.endpoint):
            return []
        return [
            Backlog(
                model=part.model,
                batch_id=self.id,
                part=index,
                owner=self.owner,
                endpoint=self.endpoint,
                created_at=self.created_at,
                deadline=self.deadline,
                keep_until=self.keep_until,
                shards=part.shards,
                lines=part.lines,
            )
            for index, part in enumerate(self.plan.parts)
        ]

    def begin_plan(self, plan: Plan) -> None:
        if self.status == "validating" and self.plan is None:
            self.plan = plan

    def save_stage(self, stage: Stage) -> None:
        """Stages only go forward, and a task is done once anyone has done it."""
        if stage.step != self.long_step:
            return
        saved = self.stage
        if saved is None or saved.step != stage.step or saved.number < stage.number:
            self.stage = stage
        elif (saved.number, saved.work) == (stage.number, stage.work):
            saved.left = sorted(set(saved.left).intersection(stage.left))

    def expect(self, parts: list[Part]) -> None:
        """Say how many lines each model has, before they are in shards."""
        if self.long_step == "split" and self.plan:
            self.plan.parts = parts

    def finish_plan(self, plan: Plan, endpoint: str | None, now: float) -> None:
        if self.long_step == "split":
            self.plan, self.endpoint, self.split_at, self.stage = plan, endpoint, now, None
            self.grace_from = dict.fromkeys(self.models, now)

    def await_models(self, grace_from: dict[str, float], reason: str) -> None:
        if self.status == "validating":
            self.grace_from, self.waiting_for = grace_from, reason

    def hold(self, reason: str) -> None:
        if self.status == "validating":
            self.is_held, self.waiting_for = True, reason

    def release(self, now: float) -> None:
        """Each of its models is checked afresh, with all of its grace."""
        if self.status == "validating" and self.is_held:
            self.is_held, self.waiting_for, self.grace_from = False, None, dict.fromkeys(self.models, now)

    def prioritize(self, priority: int) -> None:
        self.priority = priority

    def start(self, now: float) -> None:
        if self.status == "validating" and self.split_at is not None:
            self.grace_from = {}
            self._move("in_progress", now)

    def reject(self, faults: list[Fault], now: float) -> None:
        if self.status == "validating":
            self.errors = faults
            self._move("failed", now)

    def expire_unstarted(self, now: float) -> None:
        if self.status == "validating":
            self._move("expired", now)

    def finalize(self, ending: Literal["completed", "expired"], now: float) -> None:
        if self.status == "in_progress":
            self.ending = ending
            self._move("finalizing", now)

    def cancel(self, now: float) -> None:
        if self.status in ("validating", "in_progress"):
            self.ending = "cancelled"
            self._move("cancelling", now)
        elif self.status not in ("cancelling", "cancelled"):
            raise CannotCancel(self)

    def publish(self, tally: Tally, output_file_id: str | None, error_file_id: str | None, now: float) -> None:
        if self.ending and not self.ended:
            self.tally, self.output_file_id, self.error_file_id = tally, output_file_id, error_file_id
            self._move(self.ending, now)

    def give_up(self, fault: Fault, tally: Tally, now: float) -> None:
        if not self.ended:
            self.errors, self.tally = [fault], tally
            self._move("failed", now)

    def settle(self, cost: float | None) -> None:
        self.is_settled, self.cost = True, cost

    def hold_token(self, run: int, token: str) -> None:
        if self.status in ("validating", "in_progress") and self.run == run:
            self.token = token

    def replace_run(self, dead: int) -> None:
        if self.run == dead:
            self.run, self.token = dead + 1, None

    def note_retry(self, batch_id: str) -> None:
        if batch_id not in self.retries:
            self.retries.append(batch_id)

    def forget_retry(self, batch_id: str) -> None:
        self.retries = [each for each in self.retries if each != batch_id]

    def note_warnings(self, warnings: list[str]) -> None:
        self.warned = warnings

    def _move(self, status: Status, now: float) -> None:
        # Times are taken on different machines, and must still be in order.
        self.times[status] = max(int(now), int(self.created_at), *self.times.values())
        self.status, self.waiting_for, self.stage = status, None, None
