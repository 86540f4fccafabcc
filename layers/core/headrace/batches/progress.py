"""How far a batch has come, and what it is waiting for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from headrace.aws.dynamodb import skip
from headrace.aws.messaging import execution_arn
from headrace.aws.reads import lanes_of_each, open_shards, stored_backlogs
from headrace.aws.stack import Stack
from headrace.aws.steering import controls_of, steering_of
from headrace.domain.backlogs import Backlog
from headrace.domain.batch_view import BatchObject, Diagnostics, Progress, batch_object
from headrace.domain.batches import Batch
from headrace.domain.deployments import Deployment
from headrace.domain.files import Location
from headrace.domain.hold_ups import Scene
from headrace.domain.prices import Price
from headrace.domain.records import UnreadableRecord
from headrace.domain.results import Tally
from headrace.domain.shards import Shard
from headrace.domain.usage import total_cost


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
    """One look at the stack. It reads of each model and owner once, however many batches it describes."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._scenes: dict[str, Scene] = {}
        self._prices: dict[str, Price | None] = {}
        self._undeployed: dict[str, str | None] = {}  # for a managed model without an endpoint, what is awaited
        self._controls = cache(partial(controls_of, stack))
        self._steering = cache(lambda owner: steering_of(stack, [owner]))

    def describe(self, batch: Batch) -> BatchObject:
        settings = self._stack.settings
        execution = execution_arn(settings.batch_machine_arn, batch.execution_name)
        diagnostics = Diagnostics(execution=execution, log_group=settings.log_group)
        if batch.ended:
            return batch_object(batch, batch.tally, None, diagnostics)
        try:
            return self._unfinished(batch, diagnostics)
        except UnreadableRecord as error:  # which must not keep the other batches from being listed
            return batch_object(batch, batch.tally, Progress(waiting_for=f"the operator. {error}"), diagnostics)

    def awaits_its_turn(self, work: Work) -> bool:
        if self._hold(work):
            return True
        return not work.is_claimed(self._stack.now()) and self._scene(work.backlog.model).is_at_work

    def _unfinished(self, batch: Batch, diagnostics: Diagnostics) -> BatchObject:
        stack = self._stack
        work = work_of(stack, stored_backlogs(stack, batch))
        # Its backlogs go when it ends, and the counts must not fall to zero for a reader caught in between.
        if any(not each.backlog.opened for each in work) and (latest := stack.state.need(batch.key)).ended:
            return self.describe(latest)
        self._look_at([each.backlog.model for each in work])
        tally = sum((each.tally for each in work), _skipped(batch))
        view = batch_object(batch, tally, self._progress(batch, work), diagnostics)
        control = self._controls(batch.owner).of(batch.id)
        view.priority, view.paused = control.priority, control.paused_by is not None
        if not batch.is_settled:
            view.cost = total_cost(map(self._cost, work))
        return view

    def _progress(self, batch: Batch, work: list[Work]) -> Progress:
        if batch.status == "validating":
            reason = "its file to be read and validated" if batch.split_at is None else "its models to pass a check"
            hold = self._steering(batch.owner).hold_on_batch(batch) if batch.is_held else None  # its cause may change
            return Progress(waiting_for=hold or batch.waiting_for or reason)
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
        if scene.is_stopped or self._hold(work) or self._undeployed.get(scene.model):
            return 0.0
        lately, _ = work.rates(batch.times.get("in_progress", 0), now)
        return work.backlog.rate(work.tally.lines, lately, now) if work.is_claimed(now) else lately

    def _cost(self, work: Work) -> float | None:
        """At today's price. The batch's final cost has each part at the price of its time."""
        price, tally = self._prices[work.backlog.model], work.tally
        return price.of(tally.input_tokens, tally.cached_tokens, tally.output_tokens) if price else None

    def _hold(self, work: Work) -> str | None:
        return self._steering(work.backlog.owner).hold_on(work.backlog)

    def _hold_up(self, work: Work) -> str | None:
        owner, scene, now = work.backlog.owner, self._scene(work.backlog.model), self._stack.now()
        pace = self._steering(owner).terms[owner].requests_per_minute
        return (
            self._hold(work)
            or self._undeployed.get(scene.model)
            or scene.hold_up(is_claimed=work.is_claimed(now), pace=pace, now=now)
        )

    def _scene(self, name: str) -> Scene:
        self._look_at([name])
        return self._scenes[name]

    def _look_at(self, names: list[str]) -> None:
        """Two reads, for one model or for many, and a third if any is managed."""
        stack, unseen = self._stack, [name for name in names if name not in self._scenes]
        models = stack.models.usable_among(unseen)
        lanes, now = lanes_of_each(stack, models.values()), stack.now()
        managed = [Deployment.at(model.name) for model in models.values() if model.deploy]
        self._undeployed |= {each.model: each.hold_up for each in stack.state.get_many(managed, skip)}
        for name in unseen:
            model, held = models.get(name), [lane for lane in lanes.get(name, []) if lane.is_held(now)]
            self._prices[name] = model.price if model else None
            self._scenes[name] = Scene(name, None if not model or model.is_auto else model.cap, held)
