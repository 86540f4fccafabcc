"""How far a batch has come, and what it is waiting for."""

from collections.abc import Iterable
from dataclasses import dataclass

from headrace.aws.messaging import execution_arn
from headrace.aws.reads import backlogs_of, lanes_of, open_shards, stored_backlogs
from headrace.aws.stack import Stack
from headrace.domain.backlogs import RUNNING_PER_OWNER, Backlog, running
from headrace.domain.batch_view import BatchObject, Diagnostics, Progress, batch_object
from headrace.domain.batches import Batch
from headrace.domain.faults import quoted
from headrace.domain.files import Location
from headrace.domain.lanes import Lane
from headrace.domain.owners import Owner
from headrace.domain.results import Tally


def describe(stack: Stack, batch: Batch) -> BatchObject:
    return Survey(stack).describe(batch)


def batch_json(stack: Stack, batch: Batch) -> Location:
    return Location(stack.settings.output_bucket, f"{batch.output_prefix}/batch.json")


def backlog_tally(stack: Stack, backlog: Backlog) -> Tally:
    return sum((shard.tally for shard in open_shards(stack, [backlog])), backlog.closed)


def live_tally(stack: Stack, batch: Batch, backlogs: Iterable[Backlog]) -> Tally:
    return sum((backlog_tally(stack, backlog) for backlog in backlogs), _skipped(batch))


def _skipped(batch: Batch) -> Tally:
    return Tally(failed=batch.plan.skipped if batch.started and batch.plan else 0)


@dataclass(frozen=True)
class _Scene:
    """What is going on at one model."""

    cap: int
    held: list[Lane]
    running: set[str]


class Survey:
    """One look at the stack. It reads each model's lanes and queue once, however many batches it describes."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._models: dict[str, _Scene] = {}

    def describe(self, batch: Batch) -> BatchObject:
        stack, settings = self._stack, self._stack.settings
        tally, progress = batch.tally, None
        if not batch.ended:
            work = [(backlog, backlog_tally(stack, backlog)) for backlog in stored_backlogs(stack, batch)]
            tally, progress = sum((done for _, done in work), _skipped(batch)), self._progress(batch, work)
            # Its backlogs go when it ends, and the counts must not fall to zero for a reader caught in between.
            if any(not backlog.opened for backlog, _ in work) and (latest := stack.state.need(batch.key)).ended:
                return self.describe(latest)
        execution = execution_arn(settings.batch_machine_arn, batch.execution_name)
        return batch_object(batch, tally, progress, Diagnostics(execution=execution, log_group=settings.log_group))

    def is_running(self, backlog: Backlog) -> bool:
        return backlog.batch_id in self._model(backlog.model).running

    def _progress(self, batch: Batch, work: list[tuple[Backlog, Tally]]) -> Progress:
        if batch.status == "validating":
            reason = "its file to be read and validated" if batch.split_at is None else "its models to pass a check"
            return Progress(waiting_for=batch.waiting_for or reason)
        unfinished = [(backlog, done.lines) for backlog, done in work if done.lines < backlog.lines]
        if batch.status != "in_progress" or not unfinished:
            return Progress(waiting_for="its result files to be written")
        now = self._stack.now()
        paces = [(backlog.lines - done, backlog.rate(done, now)) for backlog, done in unfinished]
        known = all(rate for _, rate in paces)
        return Progress(
            requests_per_second=round(sum(rate for _, rate in paces), 2),
            seconds_left=round(max(left / rate for left, rate in paces)) if known else None,
            waiting_for=next(filter(None, (self._hold_up(backlog) for backlog, _ in unfinished)), None),
        )

    def _hold_up(self, backlog: Backlog) -> str | None:
        now, name = self._stack.now(), quoted(backlog.model)
        held = self._model(backlog.model).held
        troubles = [lane.health.trouble for lane in held if lane.health.trouble]
        if troubles:
            return f"model {name} to come back. {troubles[0].message}"
        if not held:
            return f"a worker to take up model {name}"
        if backlog.is_wanted(now) and not self.is_running(backlog):
            return f"its turn on model {name}, where its owner's {RUNNING_PER_OWNER} batches with nearer deadlines run"
        gauges = [lane.gauges for lane in held if lane.gauges]
        if gauges and all(each.overloaded for each in gauges):
            return f"model {name} to accept requests; it answers that it is overloaded"
        if any(each.backed_up for each in gauges):
            return f"the answers of model {name} to be stored; they come faster than its workers can write them"
        owner = self._stack.registry.get(Owner.at(backlog.owner))
        if owner and owner.requests_per_minute and any(each.in_flight < int(each.window.size) for each in gauges):
            return f"its owner's limit of {owner.requests_per_minute} requests a minute"
        window = sum(int(each.window.size) for each in gauges)
        allowed = self._model(backlog.model).cap
        if window < allowed / 2 and (cause := next(filter(None, (each.window.limited_by for each in gauges)), None)):
            return f"room on model {name}: {cause} hold it to {window} calls at once, of the {allowed} allowed"
        return None

    def _model(self, name: str) -> _Scene:
        if name not in self._models:
            stack, now = self._stack, self._stack.now()
            model = stack.models.usable(name)
            self._models[name] = _Scene(
                cap=model.cap if model else 0,
                held=[lane for lane in lanes_of(stack, model) if lane.is_held(now)] if model else [],
                running={backlog.batch_id for backlog in running(backlogs_of(stack, name), now)},
            )
        return self._models[name]
