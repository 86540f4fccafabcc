"""Counting a batch's tokens toward its owner's usage. domain/usage.py says why that is exact."""

from functools import partial

from headrace.aws.reads import open_shards, stored_backlogs
from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.prices import Price
from headrace.domain.usage import DailyUsage, Meter, total_cost

STALE_SECONDS = 0.5


def price_of(stack: Stack, model_name: str) -> Price | None:
    model = stack.models.usable(model_name)
    return model.price if model else None


def count_usage(stack: Stack, backlog: Backlog, price: Price | None) -> Meter:
    """Bring the owner's usage up to date with what the backlog has stored. Anyone may, at any time."""
    tally = sum((shard.tally for shard in open_shards(stack, [backlog])), backlog.closed)
    blank = Meter(backlog.batch_id, backlog.part, backlog.keep_until)
    meter = stack.state.upsert(blank, lambda latest: latest.raise_to(tally, price, stack.now()))

    def copy(day: DailyUsage) -> None:
        # Asked between the day's read and its write, so that a copy which was folded meanwhile cannot come back.
        if meter.id in day.running or _is_running(stack, meter):
            day.copy(meter.id, backlog.model, meter.days[day.date])

    for date in meter.days:
        stack.state.upsert(DailyUsage(backlog.owner, date), copy)
    return meter


def count_usage_if_stale(stack: Stack, backlog: Backlog, price: Price | None) -> None:
    """For workers, of which many may serve one backlog."""
    meter = stack.state.get(Meter(backlog.batch_id, backlog.part, backlog.keep_until).key)
    is_fresh = meter is not None and stack.now() < meter.counted_at + STALE_SECONDS
    if not is_fresh and (latest := stack.state.get(backlog.key)):
        count_usage(stack, latest, price)


def settle_usage(stack: Stack, batch: Batch) -> Batch:
    """Count a batch whose results are final, and give it its cost."""
    if batch.is_settled or not batch.started:
        return batch
    costs = []
    for backlog in stored_backlogs(stack, batch):
        meter = stack.state.change(count_usage(stack, backlog, price_of(stack, backlog.model)).key, Meter.stop)
        for date in meter.days:
            stack.state.upsert(DailyUsage(batch.owner, date), partial(DailyUsage.fold, meter_id=meter.id))
        costs.append(meter.total.cost)
    return stack.state.change(batch.key, lambda latest: latest.settle(total_cost(costs)))


def _is_running(stack: Stack, meter: Meter) -> bool:
    latest = stack.state.get(meter.key)
    return latest is not None and not latest.stopped and stack.state.get(Batch.at(meter.batch_id)) is not None
