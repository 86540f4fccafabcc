"""How far a batch has come, and what it is waiting for."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.aws.messaging import execution_arn
from headrace.aws.reads import lanes_of, open_shards, stored_backlogs
from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.batch_view import BatchObject, Diagnostics, Progress, batch_object
from headrace.domain.batches import Batch
from headrace.domain.files import Location
from headrace.domain.hold_ups import Scene
from headrace.domain.owners import Owner
from headrace.domain.results import Tally
from headrace.domain.shards import Shard


def describe(stack: Stack, batch: Batch) -> BatchObject:
    return Survey(stack).describe(batch)


def batch_json(stack: Stack, batch: Batch) -> Location:
    return Location(stack.settings.output_bucket, f"{batch.output_prefix}/batch.json")


def live_tally(stack: Stack, batch: Batch, backlogs: Sequence[Backlog]) -> Tally:
    return sum((work.tally for work in work_of(stack, backlogs)), _skipped(batch))


def _skipped(batch: Batch) -> Tally:
    return Tally(failed=batch.plan.skipped if batch.started and batch.plan else 0)


@dataclass(frozen=True)
class Work:
    """A backlog with its open shards."""

    backlog: Backlog
    shards: list[Shard]

    @property
    def tally(self) -> Tally:
        return sum((shard.tally for shard in self.shards), self.backlog.closed)

    def is_claimed(self, now: float) -> bool:
        return any(shard.is_claimed(now) for shard in self.shards)

    def rates(self, began: float, now: float) -> tuple[float, float]:
        """Lines and tokens a second, in the last half minute."""
        return sum((shard.recent for shard in self.shards), self.backlog.recent).rates(began, now)


def work_of(stack: Stack, backlogs: Sequence[Backlog]) -> list[Work]:
    shards = {shard.id: shard for shard in open_shards(stack, backlogs)}
    return [Work(each, [shards[id] for id in map(each.shard_id, each.open) if id in shards]) for each in backlogs]


class Survey:
    """One look at the stack. It reads each model's lanes once, however many batches it describes."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._models: dict[str, Scene] = {}

    def describe(self, batch: Batch) -> BatchObject:
        stack, settings = self._stack, self._stack.settings
        tally, progress = batch.tally, None
        if not batch.ended:
            work = work_of(stack, stored_backlogs(stack, batch))
            tally, progress = sum((each.tally for each in work), _skipped(batch)), self._progress(batch, work)
            # Its backlogs go when it ends, and the counts must not fall to zero for a reader caught in between.
            if any(not each.backlog.opened for each in work) and (latest := stack.state.need(batch.key)).ended:
                return self.describe(latest)
        execution = execution_arn(settings.batch_machine_arn, batch.execution_name)
        return batch_object(batch, tally, progress, Diagnostics(execution=execution, log_group=settings.log_group))

    def awaits_its_turn(self, work: Work) -> bool:
        return not work.is_claimed(self._stack.now()) and self._scene(work.backlog.model).is_at_work

    def _progress(self, batch: Batch, work: list[Work]) -> Progress:
        if batch.status == "validating":
            reason = "its file to be read and validated" if batch.split_at is None else "its models to pass a check"
            return Progress(waiting_for=batch.waiting_for or reason)
        unfinished = [each for each in work if each.tally.lines < each.backlog.lines]
        if batch.status != "in_progress" or not unfinished:
            return Progress(waiting_for="its result files to be written")
        paces = [(each.backlog.lines - each.tally.lines, self._rate(batch, each)) for each in unfinished]
        known = all(rate for _, rate in paces)
        return Progress(
            requests_per_second=round(sum(rate for _, rate in paces), 2),
            seconds_left=round(max(left / rate for left, rate in paces)) if known else None,
            waiting_for=next(filter(None, map(self._hold_up, unfinished)), None),
        )

    def _rate(self, batch: Batch, work: Work) -> float:
        now, scene = self._stack.now(), self._scene(work.backlog.model)
        if scene.is_stopped:
            return 0.0
        lately, _ = work.rates(batch.times.get("in_progress", 0), now)
        return work.backlog.rate(work.tally.lines, lately, now) if work.is_claimed(now) else lately

    def _hold_up(self, work: Work) -> str | None:
        owner, now = self._stack.registry.get(Owner.at(work.backlog.owner)), self._stack.now()
        pace = owner.requests_per_minute if owner else None
        return self._scene(work.backlog.model).hold_up(is_claimed=work.is_claimed(now), pace=pace, now=now)

    def _scene(self, name: str) -> Scene:
        if name not in self._models:
            stack, now = self._stack, self._stack.now()
            model = stack.models.usable(name)
            held = [lane for lane in lanes_of(stack, model) if lane.is_held(now)] if model else []
            self._models[name] = Scene(name, None if not model or model.is_auto else model.cap, held)
        return self._models[name]
