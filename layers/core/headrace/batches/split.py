"""The splitter: streams a batch's input, validates it and cuts it into shards. It resumes where it stopped."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain

from headrace.aws.read_ahead import read_ahead
from headrace.aws.s3 import Gone
from headrace.aws.stack import Stack
from headrace.batches.retry_input import lines_to_retry
from headrace.batches.steps import change_batch
from headrace.domain.batches import Batch
from headrace.domain.faults import MAX_FAULTS, Fault, Unreadable
from headrace.domain.models import ENDPOINTS
from headrace.domain.outcomes import DONE, Outcome
from headrace.domain.plans import Cut, Offer, Plan, ShardLines
from headrace.domain.registrations import ModelEntry
from headrace.domain.shards import Shard
from headrace.inputs.cutter import Cutter
from headrace.inputs.lines import BadLine
from headrace.inputs.reader import Reader
from headrace.inputs.validation import Limits, Validator
from headrace.owners.access import models_for

CHECKPOINT_SECONDS = 5
CUTS_AT_ONCE = 4
AGAIN = Outcome(again=True)


def split(stack: Stack, batch: Batch, stop_at: float) -> Outcome:
    if batch.status != "validating" or batch.split_at is not None:
        return DONE
    if stack.now() >= batch.deadline:
        change_batch(stack, batch, lambda latest: latest.expire_unstarted(stack.now()))
        return DONE
    if batch.plan is None:
        fresh = Plan(_catalog(stack, batch.owner))
        batch = change_batch(stack, batch, lambda latest: latest.begin_plan(fresh))
    if batch.plan is None:
        return DONE
    with ThreadPoolExecutor(CUTS_AT_ONCE) as pool:
        return _Pass(stack, batch, batch.plan, pool).run(stop_at)


def _catalog(stack: Stack, owner: str) -> dict[str, Offer]:
    return {entry.name: _offer(entry) for entry in models_for(stack, owner)}


def _offer(entry: ModelEntry) -> Offer:
    if entry.problem:  # its lines pass here, so that the model's check can give their batch the real cause
        return Offer(list(ENDPOINTS), 1)
    return Offer(list(entry.model.endpoints), 1 if entry.model.is_auto else entry.model.lanes)


class _Pass:
    """One invocation's share of the file."""

    def __init__(self, stack: Stack, batch: Batch, plan: Plan, pool: ThreadPoolExecutor) -> None:
        self._stack, self._batch, self._plan, self._pool = stack, batch, plan, pool
        limits = Limits(stack.settings.max_input_bytes, stack.settings.max_requests)
        catalog = {name: offer.endpoints for name, offer in plan.catalog.items()}
        self._validator = Validator(endpoint=batch.endpoint, catalog=catalog, limits=limits, options=batch.line_options)
        self._reader = Reader(self._source(), max_bytes=limits.max_bytes, start=plan.position)
        self._cutter = Cutter(batch.id, plan, batch.input_size)
        self._writes: deque[Future[None]] = deque()
        self._faults: list[Fault] = []

    def run(self, stop_at: float) -> Outcome:
        try:
            self._remember_earlier_cuts()
            if not self._read(min(stop_at, self._batch.deadline)):
                return AGAIN
        except Unreadable as error:
            self._faults.append(error.fault)
        except Gone as error:
            self._faults.append(Fault("invalid_request", f"{error} Upload the file again."))
        stack, endpoint = self._stack, self._validator.endpoint
        if self._faults:
            change_batch(stack, self._batch, lambda batch: batch.reject(self._faults[:MAX_FAULTS], stack.now()))
        else:
            self._await_writes()
            change_batch(stack, self._batch, lambda batch: batch.finish_plan(self._plan, endpoint, stack.now()))
        return DONE

    def _source(self) -> Callable[[int], Iterator[bytes]]:
        if self._batch.retry_of:
            return partial(lines_to_retry, self._stack, self._batch.retry_of, truncated=self._batch.retry_truncated)
        return partial(self._stack.objects.stream, self._batch.input, self._batch.input_size)

    def _remember_earlier_cuts(self) -> None:
        fetch = partial(self._stack.batch_objects.cut, self._batch.id)
        for cut in read_ahead(fetch, range(self._plan.cuts), 8):
            for number, custom_id in chain.from_iterable(cut.shards.values()):
                self._validator.remember(number, custom_id)
            for skipped in cut.skipped:
                self._validator.remember(skipped.number, skipped.custom_id)

    def _read(self, stop_at: float) -> bool:
        """Read until there is a verdict on the file, and say so; or stop at a checkpoint."""
        now = self._stack.now
        checkpoint_at = min(now() + CHECKPOINT_SECONDS, stop_at)
        for line in self._validator.check(self._reader):
            if isinstance(line, BadLine) and not self._batch.skip_invalid:
                self._faults.append(line.fault)
            if self._faults:  # the batch will fail, so from here on only look for more to report
                if len(self._faults) >= MAX_FAULTS or now() >= stop_at:
                    return True
                continue
            self._cutter.add(line)
            if self._cutter.is_full:
                self._cut()
                if now() >= checkpoint_at:
                    if not self._checkpoint() or now() >= stop_at:
                        return False
                    checkpoint_at = min(now() + CHECKPOINT_SECONDS, stop_at)
        if not (self._faults or self._cutter.is_empty):
            self._cut()
        return True

    def _cut(self) -> None:
        self._await_writes(but=CUTS_AT_ONCE - 1)
        self._writes.append(self._pool.submit(self._store, *self._cutter.cut(self._reader.position)))

    def _store(self, cut: Cut, shards: dict[str, ShardLines]) -> None:
        for shard_id, content in shards.items():
            self._stack.batch_objects.put_shard(shard_id, content)
            self._stack.state.create(Shard(shard_id, len(content.lines), self._batch.keep_until))
        self._stack.batch_objects.put_cut(self._batch.id, cut)

    def _await_writes(self, but: int = 0) -> None:
        while len(self._writes) > but:
            self._writes.popleft().result()

    def _checkpoint(self) -> bool:
        """Save the plan, and say whether the batch still wants this pass."""
        self._await_writes()
        endpoint = self._validator.endpoint
        latest = change_batch(self._stack, self._batch, lambda batch: batch.save_plan(self._plan, endpoint))
        return latest.run == self._batch.run and latest.status == "validating"
