"""Waking workers. A message carries no ownership, so one too many is harmless."""

from headrace.aws.reads import backlogs_of, lanes_of, open_shards
from headrace.aws.stack import Stack
from headrace.domain.backlogs import running
from headrace.domain.leases import MARGIN
from headrace.domain.models import Model


def wake(stack: Stack, model_name: str, workers: int = 1) -> None:
    stack.shard_queue.send({"model": model_name}, copies=workers)


def wake_for_spare_shards(stack: Stack, model: Model) -> None:
    """One message for each shard that nobody works on, as far as there are free lanes."""
    now = stack.now()
    if free_lanes := sum(lane.is_free(now) for lane in lanes_of(stack, model)):
        backlogs = running(backlogs_of(stack, model.name), now)
        spare = sum(backlog.shards - backlog.opened for backlog in backlogs)
        # A living worker never lets a claim come this near its end. A finished shard has yet to be closed.
        spare += sum(bool(s.free_lines(now + MARGIN)) or s.finished for s in open_shards(stack, backlogs))
        wake(stack, model.name, min(free_lanes, spare))
